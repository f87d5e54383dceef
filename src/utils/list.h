/* Intrusive circular lists. */
#ifndef TUTTI_UTILS_LIST_H
#define TUTTI_UTILS_LIST_H

#include "utils/compiler.h"

typedef struct list {
    struct list *prev, *next;
} list_t;

/* A member of a hash table. */
typedef struct {
    list_t link;
    uint64_t key;
} keyed_link_t;

static inline void list_init(list_t *list)
{
    list->prev = list->next = list;
}

static inline bool list_is_empty(const list_t *list)
{
    return list->next == list;
}

static inline void list_append(list_t *list, list_t *link)
{
    link->prev = list->prev;
    link->next = list;
    list->prev->next = link;
    list->prev = link;
}

/* Removing a link twice is harmless. */
static inline void list_remove(list_t *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `link` is being declared
#define list_for_each(link, list)                                                                  \
    for (list_t *link = (list)->next; link != (list); link = link->next)

/* The body may remove the current link, and no other. */
#define list_for_each_safe(link, list)                                                             \
    for (list_t *link = (list)->next, *link##_next = link->next; link != (list);                   \
         link = link##_next, link##_next = link->next)
// NOLINTEND(bugprone-macro-parentheses)

#endif
