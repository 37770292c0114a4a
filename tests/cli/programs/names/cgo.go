// Calls malloc through cgo, from the main goroutine and from another.
package main

/*
#include <stdlib.h>
__attribute__((noinline)) void *take(void) { void *volatile block = malloc(7001); return block; }
*/
import "C"

//go:noinline
func descend(depth int) {
	if depth == 0 {
		C.take()
		return
	}
	descend(depth - 1)
}

func main() {
	done := make(chan bool)
	descend(2)
	go func() { descend(2); done <- true }()
	<-done
}
