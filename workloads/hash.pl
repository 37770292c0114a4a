# Fills a hash with small records, and reads them back.
use strict;
use warnings;

my (%items, $total);
$items{"item-$_"} = [$_, "name-$_"] for 1 .. 300_000;
$total += $_->[0] for values %items;
print "$total\n";
