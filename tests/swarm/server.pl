# Answers each line on port 8080 with its host's name and its lease's number. Like many programs,
# it needs a moment to start, and drops its clients when it is told to stop.
use strict;
use warnings;
use IO::Socket::INET;

$| = 1;
sub note { print "server: $_[0] ", `date +%s%3N` }
note 'start';
$SIG{TERM} = sub { note 'stop'; exit };
select undef, undef, undef, 1;
my $port = IO::Socket::INET->new(LocalPort => 8080, Listen => 128, ReuseAddr => 1) or die $!;
while (my $client = $port->accept) {
    print $client "$ENV{HOSTNAME} $ENV{SLOTINIT_LEASE}\n" if defined <$client>;
}
