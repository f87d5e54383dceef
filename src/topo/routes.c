#include "topo/routes.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

static bool hops_have_gateway(const struct rtattr *hops, unsigned interface_index)
{
    int left = RTA_PAYLOAD(hops);

    for (const struct rtnexthop *hop = RTA_DATA(hops);
         left >= (int)sizeof *hop && RTNH_OK(hop, left);
         left -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop)) {
        /* A gateway is an attribute after the hop. */
        if (hop->rtnh_ifindex == (int)interface_index && hop->rtnh_len > sizeof *hop) {
            return true;
        }
    }
    return false;
}

static bool route_has_gateway(const struct nlmsghdr *message, unsigned interface_index)
{
    bool leaves_here = false, has_gateway = false;
    int left = RTM_PAYLOAD(message);

    for (const struct rtattr *attribute = RTM_RTA(NLMSG_DATA(message)); RTA_OK(attribute, left);
         attribute = RTA_NEXT(attribute, left)) {
        if (attribute->rta_type == RTA_MULTIPATH) {
            return hops_have_gateway(attribute, interface_index);
        }
        has_gateway |= attribute->rta_type == RTA_GATEWAY || attribute->rta_type == RTA_VIA;
        leaves_here |= attribute->rta_type == RTA_OIF &&
                       *(const unsigned *)RTA_DATA(attribute) == interface_index;
    }
    return leaves_here && has_gateway;
}

/* By netlink, since /proc has only the main table, and each rail often has one of its own. */
bool routes_have_gateway(unsigned interface_index, int family)
{
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
    } request = {{sizeof request, RTM_GETROUTE, NLM_F_REQUEST | NLM_F_DUMP}, {family}};
    struct nlmsghdr replies[8192 / sizeof(struct nlmsghdr)];
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    bool found = false, more = fd >= 0 && send(fd, &request, sizeof request, 0) > 0;

    for (ssize_t left; more && !found && (left = recv(fd, replies, sizeof replies, 0)) > 0;) {
        for (const struct nlmsghdr *one = replies; more && NLMSG_OK(one, left);
             one = NLMSG_NEXT(one, left)) {
            more = one->nlmsg_type == RTM_NEWROUTE;
            found |= more && route_has_gateway(one, interface_index);
        }
    }
    if (fd >= 0) {
        close(fd);
    }
    return found;
}
