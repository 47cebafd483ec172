/* Stops the build if the installed headers contradict what src/ declares by hand. */

#include "bindings.h"

#define HEADERS FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#define AT(type, member, offset) \
	_Static_assert(offsetof(struct type, member) == (offset), #type "." #member " has moved")
#define IS(name, value) _Static_assert((name) == (value), #name " has changed")

_Static_assert(HEADERS >= FI_VERSION(1, 17), "libfabric 1.17 or later is needed");
_Static_assert(sizeof(void *) == 8, "a 64-bit target is needed");
_Static_assert(sizeof(struct fi_domain_attr) <= 512, "ATTR_ALLOCATION is too small");

AT(fi_mr_attr, auth_key, 56);
AT(fi_mr_attr, iface, 64);
AT(fi_mr_attr, device, 72);
AT(fi_ops_av, av_set, 56);
AT(fi_domain_attr, tclass, 184);
AT(fi_cq_err_entry, err_data_size, 72);
IS(FI_EOTHER, 256);
IS(FI_ENOAV, 267);
IS(FI_MR_ENDPOINT, 1 << 9);
IS(FI_MATCH_COMPLETE, 1ULL << 31);
IS(FI_DIRECTED_RECV, 1ULL << 59);
IS(FI_ORDER_ATOMIC_WAW, 1ULL << 39);

#if HEADERS >= FI_VERSION(1, 20)
AT(fi_domain_attr, max_ep_auth_key, 192);
AT(fi_cq_err_entry, src_addr, 80);
AT(fi_ops_av, set_user_id, 80);
AT(fi_mr_dmabuf, base_addr, 24);
AT(fi_mr_auth_key, src_addr, 8);
IS(FI_MR_DMABUF, 1ULL << 40);
IS(FI_AUTH_KEY, 1ULL << 57);
#endif

#if HEADERS >= FI_VERSION(2, 0)
AT(fi_domain_attr, max_group_id, 200);
AT(fi_mr_attr, base_mr, 96);
IS(FI_DIFF, 19);
IS(FI_BFLOAT16, 17);
IS(FI_OPT_INJECT_ATOMIC_SIZE, 19);
#endif

#if HEADERS >= FI_VERSION(2, 5)
AT(fi_domain_attr, max_err_cntr_value, 216);
IS(FI_MR_SINGLE_USE, 1ULL << 41);
#endif
