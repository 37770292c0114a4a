<?php
while ($line = fgets(STDIN)) {
    for ($i = 0; $line == "2\n" && $i < 30000; $i++) $kept[] = str_repeat("x", 1000) . $i;
    echo "size ", memory_get_usage(), "\n";
}
