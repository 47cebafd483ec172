/*
 * Preloaded, this gives a process the socket buffers of an unprivileged user under Linux's default limits,
 * whoever runs it and whatever the host's limits are.
 */
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The default of net.core.rmem_max and net.core.wmem_max. */
static const unsigned LIMIT = 212992;

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	if (level == SOL_SOCKET && (name == SO_RCVBUFFORCE || name == SO_SNDBUFFORCE)) {
		errno = EPERM;
		return -1;
	}
	if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF) && size >= sizeof(LIMIT) &&
	    *(const unsigned *)value > LIMIT) {
		value = &LIMIT;
		size = sizeof(LIMIT);
	}
	return syscall(SYS_setsockopt, fd, level, name, value, size);
}
