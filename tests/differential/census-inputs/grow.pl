$| = 1;
my @kept;
while (my $line = <STDIN>) {
    if ($line == 2) { push @kept, "x" x 1000 . $_ for 1 .. 30000 }
    print "size -\n";
}
