// The parts of entry.h that C cannot express.
	.text

// With the caller's registers, this makes the 1 KiB of stack that a hook may use.
#define CLEARED_BYTES 864

.macro begin name
	.globl \name
	.hidden \name
	.type \name, %function
	.balign 16
\name:
	.cfi_startproc
.endm

.macro finish name
	.cfi_endproc
	.size \name, . - \name
.endm

#ifdef __aarch64__

.macro registers operation, base
	\operation x0, x1, [\base]
	\operation x2, x3, [\base, #16]
	\operation x4, x5, [\base, #32]
	\operation x6, x7, [\base, #48]
	\operation x8, x9, [\base, #64]
	\operation x10, x11, [\base, #80]
	\operation x12, x13, [\base, #96]
	\operation x14, x15, [\base, #112]
.endm

.macro open_frame
	stp x29, x30, [sp, #-32]!
	.cfi_def_cfa_offset 32
	.cfi_offset x29, -32
	.cfi_offset x30, -24
	mov x29, sp
	.cfi_def_cfa_register x29
.endm

.macro close_frame_and_return
	mov sp, x29
	ldp x29, x30, [sp], #32
	.cfi_def_cfa sp, 0
	.cfi_restore x29
	.cfi_restore x30
	ret
.endm

begin enter_from_c
	mov x17, x3
	b enter
finish enter_from_c

// The trampoline has put the hook in x17.
begin enter
	.cfi_personality 0x1b, on_unwinding
	sub sp, sp, #160
	.cfi_def_cfa_offset 160
	registers stp, sp
	str x17, [sp, #128]
	stp x29, x30, [sp, #144]
	.cfi_offset x29, -16
	.cfi_offset x30, -8
	mov x0, sp
	bl handle_hook
	mov x16, x0
	adrp x17, clears_stack
	ldrb w17, [x17, :lo12:clears_stack]
	cbz w17, 2f
	bl clear_dead_stack
2:	registers ldp, sp
	ldr x30, [sp, #152]
	cbz w17, 3f
	.irp offset, 0, 16, 32, 48, 64, 80, 96, 112
	stp xzr, xzr, [sp, #\offset]
	.endr
3:
	add sp, sp, #160
	.cfi_def_cfa_offset 0
	.cfi_restore x29
	.cfi_restore x30
	cbnz x16, 1f
	ret
1:	br x16
finish enter
	.globl enter_end
	.hidden enter_end
enter_end:

begin call_original
	open_frame
	str x0, [x29, #16]
	mov x16, x1
	mov x17, x0
	cbz x2, 2f
1:	sub x2, x2, #2
	add x3, x17, x2, lsl #3
	ldp x4, x5, [x3, #160]
	stp x4, x5, [sp, #-16]!
	cbnz x2, 1b
2:	registers ldp, x17
	blr x16
	ldr x17, [x29, #16]
	registers stp, x17
	close_frame_and_return
finish call_original

begin switch_stack_and_call
	open_frame
	mov sp, x2
	blr x1
	close_frame_and_return
finish switch_stack_and_call

// It changes only x0.
begin clear_dead_stack
	sub x0, sp, #CLEARED_BYTES
1:	stp xzr, xzr, [x0], #16
	cmp sp, x0
	b.hi 1b
	ret
finish clear_dead_stack

begin return_from_signal
	mov x8, #139 // rt_sigreturn
	svc #0
finish return_from_signal

#else

// All but the first, which is rdi.
.macro store_registers base
	mov %rsi, 8(\base)
	mov %rdx, 16(\base)
	mov %rcx, 24(\base)
	mov %r8, 32(\base)
	mov %r9, 40(\base)
	mov %rax, 48(\base)
	mov %r10, 56(\base)
	mov %r11, 64(\base)
.endm

.macro load_registers base
	mov 8(\base), %rsi
	mov 16(\base), %rdx
	mov 24(\base), %rcx
	mov 32(\base), %r8
	mov 40(\base), %r9
	mov 48(\base), %rax
	mov 56(\base), %r10
	mov 64(\base), %r11
	mov (\base), %rdi
.endm

.macro open_frame
	push %rbp
	.cfi_def_cfa_offset 16
	.cfi_offset %rbp, -16
	mov %rsp, %rbp
	.cfi_def_cfa_register %rbp
.endm

.macro close_frame_and_return
	leave
	.cfi_def_cfa %rsp, 8
	.cfi_restore %rbp
	ret
.endm

begin enter_from_c
	push %rcx
	.cfi_def_cfa_offset 16
	jmp enter
finish enter_from_c

// The trampoline has pushed the hook.
begin enter
	.cfi_personality 0x1b, on_unwinding
	.cfi_def_cfa_offset 16
	sub $96, %rsp
	.cfi_def_cfa_offset 112
	mov %rdi, (%rsp)
	store_registers %rsp
	mov %rbp, 72(%rsp)
	mov %rbx, 80(%rsp)
	mov %rsp, %rdi
	call handle_hook
	mov %rax, 88(%rsp)
	cmpb $0, clears_stack(%rip)
	jne 3f
	test %rax, %rax
	load_registers %rsp
2:	lea 104(%rsp), %rsp
	.cfi_def_cfa_offset 8
	jnz 1f
	ret
1:	jmp *-16(%rsp) // in the red zone, which signals leave alone
	.cfi_def_cfa_offset 112
3:	call clear_dead_stack
	cmpq $0, 88(%rsp)
	load_registers %rsp
	.irp offset, 0, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80
	movq $0, \offset(%rsp)
	.endr
	jmp 2b
finish enter
	.globl enter_end
	.hidden enter_end
enter_end:

begin call_original
	open_frame
	push %rdi
	push %rsi
	test %rdx, %rdx
	jnz 2f
1:	load_registers %rdi
	call *-16(%rbp)
	mov %rdi, -16(%rbp)
	mov -8(%rbp), %rdi
	store_registers %rdi
	mov -16(%rbp), %rax
	mov %rax, (%rdi)
	.cfi_remember_state
	close_frame_and_return
	.cfi_restore_state
2:	pushq 104(%rdi, %rdx, 8)
	dec %rdx
	jnz 2b
	jmp 1b
finish call_original

begin switch_stack_and_call
	open_frame
	mov %rdx, %rsp
	call *%rsi
	close_frame_and_return
finish switch_stack_and_call

begin clear_dead_stack
	lea -CLEARED_BYTES(%rsp), %rdi
	mov $CLEARED_BYTES / 8, %ecx
	xor %eax, %eax
	rep stosq
	ret
finish clear_dead_stack

begin return_from_signal
	mov $15, %rax // rt_sigreturn
	syscall
finish return_from_signal

#endif

	.section .note.GNU-stack, "", %progbits
