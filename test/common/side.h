/* A side channel between the two processes of a test: a socket in their working folder, off the network. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "require.h"

/* A process that is still running after this long is ended by SIGALRM. */
enum { DEADLINE_SECONDS = 100 };

static inline bool role_is_client(const char *role)
{
	REQUIRE(!strcmp(role, "client") || !strcmp(role, "server"), "'%s' is neither client nor server", role);
	return role[0] == 'c';
}

static inline int side_open(bool client)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX, .sun_path = "side.socket" };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0), accepted;

	alarm(DEADLINE_SECONDS);
	if (client) {
		for (int tries = 0; connect(fd, (struct sockaddr *)&address, sizeof(address)); tries++) {
			REQUIRE(tries < 20000, "no server: %s", strerror(errno));
			usleep(1000);
		}
		return fd;
	}
	unlink(address.sun_path);
	REQUIRE(!bind(fd, (struct sockaddr *)&address, sizeof(address)) && !listen(fd, 1), "%s: %s",
		address.sun_path, strerror(errno));
	accepted = accept(fd, NULL, NULL);
	REQUIRE(accepted >= 0, "accept: %s", strerror(errno));
	unlink(address.sun_path);
	close(fd);
	return accepted;
}

/* Trades equal amounts with the peer, calling idle, if there is one, while waiting. */
static inline void side_swap(int fd, const void *mine, void *theirs, size_t size, void (*idle)(void))
{
	ssize_t got;

	REQUIRE(send(fd, mine, size, MSG_NOSIGNAL) == (ssize_t)size, "the peer has gone");
	while ((got = recv(fd, theirs, size, idle ? MSG_DONTWAIT : 0)) < 0 && idle && errno == EAGAIN)
		idle();
	REQUIRE(got == (ssize_t)size, "the peer has gone");
}

static inline void side_barrier(int fd, void (*idle)(void))
{
	char byte = 0;

	side_swap(fd, &byte, &byte, 1, idle);
}
