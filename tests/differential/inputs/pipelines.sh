# shellcheck shell=sh
trap 'echo caught' USR1
kill -USR1 $$
for word in one two three; do
	echo "$word is $(echo "$word" | tr "[:lower:]" "[:upper:]")"
done
(sort -n words.txt | head -n 2) 2>/dev/null &
wait $!
yes | head -n 1
no-such-command 2>/dev/null || echo "status $?"
exit 3
