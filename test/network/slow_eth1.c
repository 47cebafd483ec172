/* Preloaded, this makes eth1 say that it runs at 1 Gb/s. Every veth says 10. */
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long command, ...)
{
	va_list list;

	va_start(list, command);
	struct ifreq *request = va_arg(list, struct ifreq *);
	va_end(list);
	int result = syscall(SYS_ioctl, fd, command, request);

	if (!result && command == SIOCETHTOOL && !strcmp(request->ifr_name, "eth1")) {
		struct ethtool_cmd *settings = (struct ethtool_cmd *)request->ifr_data;

		if (settings->cmd == ETHTOOL_GSET)
			ethtool_cmd_speed_set(settings, SPEED_1000);
	}
	return result;
}
