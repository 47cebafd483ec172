/*
 * The ceiling: the same packets as uet's on a bare UDP socket, with no protocol. It busy-polls, uses
 * segmentation and receive offload, and gathers from and scatters into the final buffers. Each message
 * starts a new send. Nothing is sent again, so credits keep the receiver's buffer from overflowing.
 * For RMA, both sides stream at once.
 */
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <sys/param.h>

#include "../common/side.h"
#include "bench.h"

enum {
	HEADER = 56,
	IP_AND_UDP_HEADERS = 28,
	MAX_DATAGRAM = 65507,
	MAX_SEGMENTS = 64,
	/* A generous guess at what the kernel charges a receive buffer for a send, beyond its bytes. */
	SEND_OVERHEAD = 1024,
	WANTED_CREDIT = 1 << 20,
};

static const struct bench *bench;
/* Credits have a socket of their own, so that the data can be received straight into place. */
static int data_fd, credit_fd;
static size_t payload, segments_per_send;
static uint8_t sent_header[HEADER], received_header[HEADER];
static uint64_t credit, charged, repaid, consumed, reported;

/* Lays out the next packets of a message, and returns how many vectors they take. */
static size_t lay_out(struct iovec *vectors, uint8_t *header, uint8_t *data, size_t left)
{
	size_t count = 0;

	do {
		size_t length = MIN(left, payload);

		vectors[count++] = (struct iovec){ header, HEADER };
		vectors[count++] = (struct iovec){ data, length };
		data += length;
		left -= length;
	} while (left && count < 2 * segments_per_send);
	return count;
}

static size_t payload_of(size_t bytes)
{
	return bytes - howmany(bytes, HEADER + payload) * HEADER;
}

/* A window of messages, and how many of its bytes have gone or come. */
struct flow {
	uint8_t *data;
	size_t size, done;
	int left;
};

static void advance(struct flow *flow, size_t bytes)
{
	flow->done += payload_of(bytes);
	if (flow->done == flow->size)
		*flow = (struct flow){ flow->data + flow->size, flow->size, 0, flow->left - 1 };
}

/* One send, if there is credit for it. */
static void send_some(struct flow *flow)
{
	struct iovec vectors[2 * MAX_SEGMENTS];
	struct msghdr message = { .msg_iov = vectors };
	ssize_t sent;

	if (charged - repaid > credit) {
		recv(credit_fd, &repaid, sizeof(repaid), MSG_DONTWAIT);
		return;
	}
	message.msg_iovlen = lay_out(vectors, sent_header, flow->data + flow->done, flow->size - flow->done);
	sent = sendmsg(data_fd, &message, 0);
	REQUIRE(sent > 0, "sendmsg: %s", strerror(errno));
	charged += sent + SEND_OVERHEAD;
	advance(flow, sent);
}

/* One receive, if anything has come. */
static void receive_some(struct flow *flow)
{
	struct iovec vectors[2 * MAX_SEGMENTS];
	struct msghdr message = { .msg_iov = vectors };
	ssize_t got;

	message.msg_iovlen = lay_out(vectors, received_header, flow->data + flow->done, flow->size - flow->done);
	got = recvmsg(data_fd, &message, MSG_DONTWAIT);
	if (got < 0) {
		REQUIRE(errno == EAGAIN, "recvmsg: %s", strerror(errno));
		return;
	}
	advance(flow, got);
	consumed += got + SEND_OVERHEAD;
	if (consumed - reported > credit / 4) {
		reported = consumed;
		send(credit_fd, &reported, sizeof(reported), 0);
	}
}

static void move(size_t size, int sends, int receives)
{
	struct flow out = { bench->outgoing, size, 0, sends }, in = { bench->incoming, size, 0, receives };

	while (out.left || in.left) {
		if (out.left)
			send_some(&out);
		if (in.left)
			receive_some(&in);
	}
}

bool transport_round(size_t size, int window, bool last)
{
	size_t answer_size = bench->test == PINGPONG ? size : 0;

	sent_header[0] = last;
	if (bench->test == WRITE || bench->test == READ) {
		move(size, window, window);
	} else if (bench->client) {
		move(size, window, 0);
		move(answer_size, 0, 1);
	} else {
		move(size, 0, window);
		move(answer_size, 1, 0);
	}
	return bench->client ? last : received_header[0];
}

void transport_idle(void)
{
}

static int connected_socket(void)
{
	struct sockaddr_in mine = { .sin_family = AF_INET }, theirs;
	socklen_t size = sizeof(mine);
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	REQUIRE(inet_pton(AF_INET, bench->via, &mine.sin_addr) == 1, "%s is not an IPv4 address", bench->via);
	REQUIRE(!bind(fd, (struct sockaddr *)&mine, size) && !getsockname(fd, (struct sockaddr *)&mine, &size),
		"bind: %s", strerror(errno));
	side_swap(bench->side, &mine, &theirs, size, NULL);
	REQUIRE(!connect(fd, (struct sockaddr *)&theirs, size), "connect: %s", strerror(errno));
	return fd;
}

static bool set_option(int level, int name, int value)
{
	return !setsockopt(data_fd, level, name, &value, sizeof(value));
}

static int get_option(int level, int name)
{
	int value;

	REQUIRE(!getsockopt(data_fd, level, name, &value, &(socklen_t){ sizeof(value) }), "%s", strerror(errno));
	return value;
}

void transport_open(const struct bench *settings)
{
	bench = settings;
	data_fd = connected_socket();
	credit_fd = connected_socket();

	for (payload = 8192; payload + HEADER + IP_AND_UDP_HEADERS > (size_t)get_option(IPPROTO_IP, IP_MTU);)
		payload /= 2;
	segments_per_send = MIN(MAX_SEGMENTS, MAX_DATAGRAM / (HEADER + payload));
	REQUIRE(set_option(IPPROTO_UDP, UDP_SEGMENT, HEADER + payload) && set_option(IPPROTO_UDP, UDP_GRO, 1),
		"this kernel has no UDP offload: %s", strerror(errno));
	if (!set_option(SOL_SOCKET, SO_RCVBUFFORCE, 2 * WANTED_CREDIT))
		set_option(SOL_SOCKET, SO_RCVBUF, 2 * WANTED_CREDIT);
	credit = get_option(SOL_SOCKET, SO_RCVBUF) / 4;
}

void transport_close(void)
{
	close(data_fd);
	close(credit_fd);
}
