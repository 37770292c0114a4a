all: count-removals removals.bpf.o

count-removals: src/count-removals.c
	gcc -O2 $< -o $@ -lbpf

removals.bpf.o: src/removals.bpf.c
	clang-19 --target=bpf -O2 -g -I/usr/include/$(shell gcc -dumpmachine) -c $< -o $@
