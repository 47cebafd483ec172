/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * An orchestrator copies between two workers' buffers, of which it knows only tokens. It needs a
 * shared NIC: start uet-nicd and set FI_UET_DEVICE=shared.
 *
 *   orchestrator [USER_ID USER_ID]
 *
 * Started as root with two user IDs, it runs the workers as those users.
 */

#include <errno.h>
#include <grp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "example.h"

enum { SIZE = 1 << 20, FROM = 4096, TO = 70000, KEY = 1 };
enum order { PRINT, REVOKE };

static struct fi_uet_ops_domain *extensions(struct node *node)
{
	struct fi_uet_ops_domain *ops;

	CHECK(fi_open_ops(&node->domain->fid, FI_UET_DOMAIN_OPS, 0, (void **)&ops, NULL));
	return ops;
}

/* Exports a buffer with `text` in it, and then obeys orders until the orchestrator hangs up. */
static void work(int channel, const char *user, uint64_t access, const char *text)
{
	char *buffer = calloc(1, SIZE), order;
	struct fi_uet_token token;
	struct node node;
	struct fid_mr *mr;

	open_node(&node, NULL, FI_UET_ADDR_RELATIVE);
	/* An open domain keeps its rights. */
	if (user && (setgroups(0, NULL) || setgid(atoi(user)) || setuid(atoi(user))))
		check("changing user", -errno);
	strcpy(buffer + FROM, text);
	CHECK(fi_mr_reg(node.domain, buffer, SIZE, access, 0, KEY, 0, &mr, NULL));
	CHECK(extensions(&node)->mr_export(mr, access, &token));
	CHECK(write(channel, &token, sizeof token));
	while (read(channel, &order, 1) == 1) {
		if (order == PRINT)
			printf("user %d has: %s\n", (int)getuid(), buffer + TO);
		else
			CHECK(extensions(&node)->mr_revoke(mr, &token));
		CHECK(write(channel, &order, 1));
	}
	CHECK(fi_close(&mr->fid));
	close_node(&node);
	exit(0);
}

struct worker {
	pid_t pid;
	int channel;
	struct fi_uet_token token;
};

static struct worker start_worker(const char *user, uint64_t access, const char *text)
{
	struct worker worker;
	int ends[2];

	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	CHECK(worker.pid = fork());
	close(ends[worker.pid != 0]);
	if (worker.pid == 0)
		work(ends[1], user, access, text);
	worker.channel = ends[0];
	if (read(worker.channel, &worker.token, sizeof worker.token) != sizeof worker.token)
		exit(1);
	return worker;
}

static void tell(struct worker *worker, char order)
{
	if (write(worker->channel, &order, 1) != 1 || read(worker->channel, &order, 1) != 1)
		exit(1);
}

static void stop_worker(struct worker *worker)
{
	int status;

	shutdown(worker->channel, SHUT_RDWR);
	if (waitpid(worker->pid, &status, 0) < 0 || status != 0)
		exit(1);
}

/*
 * Writes from an offset in `source` to one in the region under KEY. That region is the
 * orchestrator's own here; another host's orchestrator could as well have opened it.
 */
static const char *copy(struct node *node, fi_addr_t peer, struct fid_mr *source, size_t from, size_t to)
{
	ssize_t result = fi_write(node->ep, FI_UET_OFFSET(from), SIZE / 2, fi_mr_desc(source), peer, to, KEY, NULL);
	const char *failure = result ? fi_strerror((int)-result) : finish(node);

	return failure ? failure : "done";
}

static const char *try_import(struct node *node, const struct fi_uet_token *token, uint64_t access)
{
	struct fid_mr *mr;
	int result = extensions(node)->mr_import(node->domain, token, access, KEY + 1, &mr, NULL, NULL);

	if (result)
		return fi_strerror(-result);
	CHECK(fi_close(&mr->fid));
	return "imported";
}

int main(int argc, char **argv)
{
	struct worker producer, consumer;
	struct fid_mr *source, *target;
	struct fi_uet_token forged;
	struct node node;
	fi_addr_t self;
	size_t size;

	if (argc != 1 && argc != 3) {
		fprintf(stderr, "usage: %s [USER_ID USER_ID]\n", argv[0]);
		return 2;
	}
	setlinebuf(stdout);
	producer = start_worker(argc == 3 ? argv[1] : NULL, FI_WRITE, "the producer's data");
	consumer = start_worker(argc == 3 ? argv[2] : NULL, FI_REMOTE_WRITE, "");

	open_node(&node, NULL, FI_UET_ADDR_RELATIVE);
	CHECK(fi_av_insert(node.av, &node.name, 1, &self, 0, NULL));
	CHECK(extensions(&node)->mr_import(node.domain, &producer.token, FI_WRITE, 0, &source, &size, NULL));
	CHECK(extensions(&node)->mr_import(node.domain, &consumer.token, FI_REMOTE_WRITE, KEY, &target, NULL, NULL));
	CHECK(fi_mr_bind(target, &node.ep->fid, 0));
	CHECK(fi_mr_enable(target));

	printf("copy: %s\n", copy(&node, self, source, FROM, TO));
	tell(&consumer, PRINT);

	printf("past the source's end: %s\n", copy(&node, self, source, size - 1, TO));
	printf("past the target's end: %s\n", copy(&node, self, source, FROM, SIZE - 1));
	printf("wider rights: %s\n", try_import(&node, &producer.token, FI_READ));
	forged = producer.token;
	forged.opaque[0] ^= 1;
	printf("forged token: %s\n", try_import(&node, &forged, FI_WRITE));

	stop_worker(&consumer);
	printf("copy to a worker that has gone: %s\n", copy(&node, self, source, FROM, TO));
	printf("stale token: %s\n", try_import(&node, &consumer.token, FI_REMOTE_WRITE));
	tell(&producer, REVOKE);
	printf("revoked token: %s\n", try_import(&node, &producer.token, FI_WRITE));
	stop_worker(&producer);

	CHECK(fi_close(&source->fid));
	CHECK(fi_close(&target->fid));
	close_node(&node);
	return 0;
}
