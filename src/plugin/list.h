/* Intrusive circular lists. */
#pragma once

#include "base.h"

typedef struct tutti_list {
    struct tutti_list *prev, *next;
} tutti_list_t;

/* A member of a hash table. */
typedef struct {
    tutti_list_t link;
    uint64_t key;
} tutti_keyed_link_t;

static inline void tutti_list_init(tutti_list_t *list)
{
    list->prev = list->next = list;
}

static inline bool tutti_list_is_empty(const tutti_list_t *list)
{
    return list->next == list;
}

static inline void tutti_list_append(tutti_list_t *list, tutti_list_t *link)
{
    link->prev = list->prev;
    link->next = list;
    list->prev->next = link;
    list->prev = link;
}

/* Removing a link twice is harmless. */
static inline void tutti_list_remove(tutti_list_t *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    tutti_list_init(link);
}

#define TUTTI_CONTAINER_OF(link, type, member) ((type *)((char *)(link)-offsetof(type, member)))

// NOLINTBEGIN(bugprone-macro-parentheses): `link` is being declared
#define tutti_list_for_each(link, list)                                                            \
    for (tutti_list_t *link = (list)->next; link != (list); link = link->next)

/* The body may remove the current link, and no other. */
#define tutti_list_for_each_safe(link, list)                                                       \
    for (tutti_list_t *link = (list)->next, *link##_next = link->next; link != (list);             \
         link = link##_next, link##_next = link->next)
// NOLINTEND(bugprone-macro-parentheses)
