/*
 * region expose FILE: opens a row of dots to its job, and stores its endpoint's name in FILE. It prints the row when
 *                     its standard input ends.
 * region mark FILE PLACE: writes an x at that place in the row, or prints why it could not.
 */
#include <stdbool.h>
#include <unistd.h>

#include "../../examples/example.h"
#include "../common/require.h"

enum { KEY = 42, DEADLINE_SECONDS = 300 };

static int expose_row(struct node *node, const char *path)
{
	char row[] = "........";
	struct fid_mr *mr = expose(node, row, strlen(row), KEY, NULL);
	FILE *file = fopen(path, "w");

	REQUIRE(file && fwrite(&node->name, sizeof(node->name), 1, file) && !fclose(file), "cannot write %s", path);
	while (getchar() != EOF)
		;
	CHECK(fi_close(&mr->fid));
	puts(row);
	return 0;
}

static int mark_row(struct node *node, const char *path, int place)
{
	FILE *file = fopen(path, "r");
	struct fi_uet_addr name;
	const char *failure;
	fi_addr_t peer;

	REQUIRE(file && fread(&name, sizeof(name), 1, file) && !fclose(file), "cannot read %s", path);
	REQUIRE(fi_av_insert(node->av, &name, 1, &peer, 0, NULL) == 1, "%s holds no address", path);
	CHECK(fi_write(node->ep, "x", 1, NULL, peer, place, KEY, NULL));
	failure = finish(node);
	if (failure)
		fprintf(stderr, "fi_write: %s\n", failure);
	return failure != NULL;
}

int main(int argc, char **argv)
{
	bool marks = argc == 4 && !strcmp(argv[1], "mark");
	struct node node;
	int status;

	REQUIRE(marks || (argc == 3 && !strcmp(argv[1], "expose")), "usage: region expose FILE | mark FILE PLACE");
	alarm(DEADLINE_SECONDS);
	open_node(&node, NULL, FI_UET_ADDR_RELATIVE);
	status = marks ? mark_row(&node, argv[2], atoi(argv[3])) : expose_row(&node, argv[2]);
	close_node(&node);
	return status;
}
