// The library's exported entry points. Each only says which it is. The common part saves the
// arguments and the caller's registers as a struct caller, which C cannot do.
#include "preload/library/stubs.h"

	.text

#ifdef __aarch64__
#define LANDING_PAD hint 34
.macro stub index
	LANDING_PAD
	mov w17, #\index
	b enter
	nop
.endm
#else
#define LANDING_PAD endbr64
.macro stub index
	LANDING_PAD
	mov $\index, %r11d
	jmp.d32 enter
	nop
.endm
#endif

.macro function name
	.globl \name
	.type \name, %function
\name:
.endm

	.set next_index, 0
.macro entry_point name
	function \name
	stub next_index
	.size \name, STUB_SIZE
	.set next_index, next_index + 1
.endm

	.balign STUB_SIZE
	.hidden stubs
	function stubs
	.cfi_startproc
#define ENTRY_POINT(symbol, shape, traits) entry_point symbol
#include "allocators/entry_points.def"
#define ALIAS(symbol, other) entry_point symbol
#include "preload/library/aliases.def"
.rept SPARE_STUBS
	stub next_index
	.set next_index, next_index + 1
.endr
	.cfi_endproc

#ifdef __aarch64__
.macro save_caller
	sub sp, sp, #64
	.cfi_def_cfa_offset 64
	stp x0, x1, [sp]
	stp x2, x3, [sp, #16]
	stp x4, x5, [sp, #32]
	stp x29, x30, [sp, #48]
	.cfi_offset x29, -16
	.cfi_offset x30, -8
	mov x0, sp
.endm

.macro leave_caller
	ldr x30, [sp, #56]
	add sp, sp, #64
	.cfi_def_cfa_offset 0
	.cfi_restore x29
	.cfi_restore x30
.endm

.macro call_intercept
	mov w1, w17
	bl intercept
.endm

.macro call_and_go_on hook
	stp x6, x7, [sp, #-16]!
	.cfi_adjust_cfa_offset 16
	bl \hook
	mov x16, x0
	ldp x6, x7, [sp], #16
	.cfi_adjust_cfa_offset -16
	ldp x0, x1, [sp]
	ldp x2, x3, [sp, #16]
	ldp x4, x5, [sp, #32]
	leave_caller
	br x16
.endm
#else
.macro save_caller
	sub $72, %rsp
	.cfi_def_cfa_offset 80
	mov %rdi, (%rsp)
	mov %rsi, 8(%rsp)
	mov %rdx, 16(%rsp)
	mov %rcx, 24(%rsp)
	mov %r8, 32(%rsp)
	mov %r9, 40(%rsp)
	mov %rbp, 48(%rsp)
	mov %rbx, 56(%rsp)
	mov %rsp, %rdi
.endm

.macro leave_caller
	add $72, %rsp
	.cfi_def_cfa_offset 8
.endm

.macro call_intercept
	mov %r11d, %esi
	call intercept
.endm

.macro call_and_go_on hook
	call \hook
	mov %rax, %r11
	mov (%rsp), %rdi
	mov 8(%rsp), %rsi
	mov 16(%rsp), %rdx
	mov 24(%rsp), %rcx
	mov 32(%rsp), %r8
	mov 40(%rsp), %r9
	leave_caller
	xor %eax, %eax
	jmp *%r11
.endm
#endif

// An exception that passes through here ends the call, and the personality routine says so.
	.type enter, %function
enter:
	.cfi_startproc
	.cfi_personality 0x1b, on_unwinding
	save_caller
	call_intercept
	leave_caller
	ret
	.cfi_endproc
	.size enter, . - enter

// These must run on their caller's frame: vfork returns twice on it, and the loader looks at who
// called. Others take any arguments. So a hook runs first, and gives the function to go on to.
.macro hooked name, hook
	function \name
	.cfi_startproc
	LANDING_PAD
	save_caller
	call_and_go_on \hook
	.cfi_endproc
	.size \name, . - \name
.endm

	hooked vfork, before_vfork
	hooked clone, before_clone
	hooked dlopen, before_dlopen
	hooked dlsym, before_dlsym
	hooked prctl, before_prctl
	hooked syscall, before_syscall
	hooked exit, before_exit
	hooked __libc_start_main, before_main

	.section .note.GNU-stack, "", %progbits
