# Asks 20 questions a second, each on a new connection to one of the HOST:PORT arguments in turn.
# As a load balancer does, it tries the next if one refuses. With one argument there is no next.
use strict;
use warnings;
use IO::Socket::INET;

$| = 1;
$SIG{PIPE} = 'IGNORE';
for (1 .. 20000) {
    select undef, undef, undef, 0.05;
    my $server;
    for (1 .. @ARGV) {
        push @ARGV, shift;
        last if $server = IO::Socket::INET->new(PeerAddr => $ARGV[0], Timeout => 5);
    }
    my $answer = $server && print($server "who\n") && <$server>;
    print $answer ? "client: answered by $answer" : "client: FAILED at $ARGV[0]: $! $@\n";
}
