/* Counts the provider's socket reads that found something, by standing in front of glibc's syscall(). */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ARGUMENTS = 6 };

static long (*real_syscall)(long, ...);
static _Atomic unsigned long reads;

long syscall(long number, ...)
{
	long word[ARGUMENTS];
	va_list list;

	va_start(list, number);
	for (int i = 0; i < ARGUMENTS; i++)
		word[i] = va_arg(list, long);
	va_end(list);
	/* Libraries call this from their constructors, before any of the program's has run. */
	if (!real_syscall)
		real_syscall = dlsym(RTLD_NEXT, "syscall");

	long result = real_syscall(number, word[0], word[1], word[2], word[3], word[4], word[5]);

	if (number == SYS_recvmsg || number == SYS_recvmmsg || number == SYS_recvfrom)
		reads += result >= 0;
	return result;
}

__attribute__((destructor)) static void report(void)
{
	printf("reads=%lu\n", reads);
}
