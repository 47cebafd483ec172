/* delay-line MILLISECONDS TAP TAP: makes two tap devices, and passes each frame to the other that much later. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "bench.h"

/* TUN_F_USO4 and TUN_F_USO6, which older headers lack. */
enum { UDP_OFFLOADS = 0x20 | 0x40, LARGEST_FRAME = 65536 + 64 };

struct frame {
	struct frame *next;
	double due;
	ssize_t size;
	uint8_t bytes[];
};

struct direction {
	struct frame *head, **tail;
};

/* With the offloads a whole burst is one frame, as on a veth. */
static int open_tap(const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

	strncpy(request.ifr_name, name, IFNAMSIZ - 1);
	REQUIRE(tap >= 0 && !ioctl(tap, TUNSETIFF, &request), "cannot make %s: %m", name);
	REQUIRE(!ioctl(tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | UDP_OFFLOADS), "%s has no UDP offload: %m", name);
	return tap;
}

static void take(int tap, struct direction *direction, double delay)
{
	static uint8_t bytes[LARGEST_FRAME];

	for (ssize_t size; (size = read(tap, bytes, sizeof(bytes))) > 0;) {
		struct frame *frame = malloc(sizeof(*frame) + size);

		REQUIRE(frame, "no memory");
		*frame = (struct frame){ .due = now() + delay, .size = size };
		memcpy(frame->bytes, bytes, size);
		*direction->tail = frame;
		direction->tail = &frame->next;
	}
}

/* Returns the seconds until the next frame is due. A tap that is down loses its frames. */
static double give(int tap, struct direction *direction)
{
	for (struct frame *frame; (frame = direction->head); free(frame)) {
		if (frame->due > now())
			return frame->due - now();
		REQUIRE(write(tap, frame->bytes, frame->size) == frame->size || errno == EIO, "cannot write: %m");
		direction->head = frame->next;
	}
	direction->tail = &direction->head;
	return 0.5;
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 4, "usage: delay-line MILLISECONDS TAP TAP");
	struct pollfd taps[2] = { { open_tap(argv[2]), POLLIN, 0 }, { open_tap(argv[3]), POLLIN, 0 } };
	struct direction from[2] = { { NULL, &from[0].head }, { NULL, &from[1].head } };

	for (double delay = atof(argv[1]) / 1e3;;) {
		double wait = 0.5;

		for (int i = 0; i < 2; i++) {
			take(taps[i].fd, &from[i], delay);
			double next = give(taps[!i].fd, &from[i]);

			wait = MIN(wait, next);
		}
		ppoll(taps, 2, &(struct timespec){ .tv_nsec = MAX(wait, 0) * 1e9 }, NULL);
	}
}
