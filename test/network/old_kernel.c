/* Preloaded, this gives the answers of other kernels: gVisor's to IP_MTU, and Linux 5.15's to a send of 64 segments. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
	if (level == SOL_IP && name == IP_MTU) {
		errno = ENOPROTOOPT;
		return -1;
	}
	return syscall(SYS_getsockopt, fd, level, name, value, size);
}

static bool has_64_segments(const struct msghdr *message)
{
	struct cmsghdr *control = CMSG_FIRSTHDR(message);
	size_t size = 0;

	if (!control || control->cmsg_level != SOL_UDP || control->cmsg_type != UDP_SEGMENT)
		return false;
	for (size_t i = 0; i < message->msg_iovlen; i++)
		size += message->msg_iov[i].iov_len;
	return size > 63u * *(uint16_t *)CMSG_DATA(control);
}

long syscall(long number, ...)
{
	static long (*real)(long, ...);
	long a[6];
	va_list list;

	va_start(list, number);
	for (int i = 0; i < 6; i++)
		a[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_sendmsg && has_64_segments((struct msghdr *)a[1])) {
		fputs("64 segments were refused\n", stderr);
		errno = EINVAL;
		return -1;
	}
	if (!real)
		real = dlsym(RTLD_NEXT, "syscall");
	return real(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
