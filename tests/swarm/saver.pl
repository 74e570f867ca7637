# A program that keeps its state in /mnt/vol/state, and saves it once more when it is told to stop.
# "old" keeps writing and never flushes. Any other name writes once, and flushes.
use strict;
use warnings;
use IO::Handle;

my $name = shift;
STDOUT->autoflush;
my $main = $$;

# This half never touches the volume, so only a freeze can stop it.
unless (fork) {
    while (getppid == $main) { print "tick $main\n"; select undef, undef, undef, 0.2 }
    exit;
}

open my $state, (-e '/mnt/vol/state' ? '+<' : '+>'), '/mnt/vol/state' or die $!;
sub put { sysseek $state, 0, 0; syswrite $state, sprintf '%-16s', shift }
$SIG{TERM} = sub {
    print "saving\n";
    put "$name, saved";
    open my $mark, '>', "/mnt/vol/saved-by-$name";
    $state->sync;
    exit;
};
put $name;
$state->sync;
print "started\n";
for (1 .. 5000) { put $name if $name eq 'old'; select undef, undef, undef, 0.2 }
