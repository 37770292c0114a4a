all: a.sum b.sum c.sum
	cat $^

%.sum:
	echo $@ | cat - words.txt | cksum >$@
