# Prints a history for `git fast-import`. Each commit changes some lines in three of 40 files.
use strict;
use warnings;

srand 1;
my @files = map { my $file = $_; [map { "line $_ of file $file\n" } 1 .. 400] } 0 .. 39;
for my $commit (1 .. 2000) {
	print "commit refs/heads/main\ncommitter workload <> $commit +0000\ndata <<END\nChange $commit\nEND\n";
	for my $file (map { int rand @files } 1 .. 3) {
		$files[$file][rand 400] = "change $_ of commit $commit\n" for 1 .. 5;
		print "M 644 inline file-$file\ndata <<END\n", @{$files[$file]}, "END\n";
	}
}
