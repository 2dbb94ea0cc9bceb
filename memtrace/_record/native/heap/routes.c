/* Naming a reference means searching its object, so only these are named: the references on the
 * shortest way to each wanted node, the others that join that way, and the shortest way to those.
 * Each object is searched once, whatever the number of its parts. */
#include "routes.h"

#include "arrays.h"
#include "search.h"

#define MOST_PARENTS 32
#define MANY_KEYS 4
#define LONGEST_LOOP 32

enum { ON_SIDE_WAY = 1, ON_SHORTEST_WAY };

/* A named reference to a node. */
typedef struct {
    uint32_t parent, target; /* routes */
    uint32_t next;           /* the target's link before this one */
    Label label;
} Link;

/* What is known of a node on one of those ways. Parents come before their parts. */
typedef struct {
    uint32_t node, stack, last_link;
    uint32_t part_of; /* the route whose object is being searched, if it has an edge to this one */
    PathId shortest;
    PathSet set;
} Route;

static VECTOR(Route) routes;
static VECTOR(Link) links;
static uint32_t searched;

#define ROUTE(index) (&routes.items[index])

/* Until the routes are made, a node's `route` holds the stack. */
static void mark_way(uint32_t index, uint8_t way, uint32_t stack)
{
    for (; index && NODE(index)->wanted < way; index = NODE(index)->parent) {
        NODE(index)->wanted = way;
        NODE(index)->route = stack;
    }
}

void routes_want(uint32_t node, uint32_t stack)
{
    mark_way(node, ON_SHORTEST_WAY, stack);
}

/* Instances lead to their class, and views to their base, but neither is another way to them. */
static bool is_side_way(const Node *node, const Node *part)
{
    return part->wanted == ON_SHORTEST_WAY && part->sort < GLOBALS && part->sort != CLASS &&
           !array_rests_on(node->object, node->sort, part->object);
}

static void mark_side_ways(void)
{
    uint32_t index = 1;
    for (uint32_t edge = 0; edge < edges.count; edge++) {
        Node *part = NODE(edges.items[edge]);
        if (!part->wanted)
            continue;
        while (NODE(index + 1)->first_edge <= edge)
            index++;
        if (part->parent == index || !is_side_way(NODE(index), part))
            continue;
        if (!NODE(index)->origin || part->other_parents >= MOST_PARENTS) {
            part->other_parents = MOST_PARENTS + 1;
        } else if (!NODE(index)->wanted) {
            part->other_parents++;
            mark_way(index, ON_SIDE_WAY, part->route);
        }
    }
}

bool routes_omit_parents(const Node *node)
{
    return node->other_parents > MOST_PARENTS;
}

static void link_route(uint32_t target, Label label)
{
    const Link *last = &links.items[ROUTE(target)->last_link];
    if (last->parent != searched || last->label.relation != ITEM || label.relation != ITEM)
        ROUTE(target)->last_link =
            PUSH(links, (Link){searched, target, ROUTE(target)->last_link, label});
}

static void link_part(PyObject *part, Label label)
{
    const Node *node = NODE(graph_find(part));
    if (node->wanted && ROUTE(node->route)->part_of == searched)
        link_route(node->route, label);
}

/* Where many keys of a dict lead to blocks of one stack, the keys are data and not names. */
static void merge_keys(size_t first)
{
    static Table counts;
    for (int pass = 0; pass < 2; pass++)
        for (Link *link = links.items + first; link < links.items + links.count; link++) {
            if (link->label.relation != VALUE)
                continue;
            uint64_t key = (uint64_t)searched << 32 | ROUTE(link->target)->stack;
            uint64_t *count = &scratch_entry(&counts, key)->size;
            if (pass == 0)
                ++*count;
            else if (*count >= MANY_KEYS)
                link->label = (Label){.relation = ITEM};
        }
}

static bool holds_attributes(const Route *route)
{
    for (uint32_t at = route->last_link; at; at = links.items[at].next)
        if (links.items[at].label.relation == ATTRIBUTES)
            return true;
    /* A threading.local has a dict of threads, and in that a dict of attributes for each. */
    const Node *parent = NODE(NODE(route->node)->parent);
    return NODE(parent->parent)->sort == THREAD_LOCAL && route->last_link &&
           links.items[route->last_link].label.relation == ITEM;
}

static void link_parts(uint32_t route)
{
    uint32_t index = ROUTE(searched = route)->node;
    const Node *node = NODE(index);
    size_t first = links.count, parts = 0;
    EACH_EDGE (edge, index) {
        const Node *part = NODE(edges.items[edge]);
        if (part->wanted && (part->parent == index || is_side_way(node, part))) {
            ROUTE(part->route)->part_of = route;
            parts++;
        }
    }
    if (!parts)
        return;
    bool is_attributes = holds_attributes(ROUTE(route));
    each_label(node, is_attributes, link_part);
    EACH_EDGE (edge, index) {
        const Node *part = NODE(edges.items[edge]);
        if (part->wanted && ROUTE(part->route)->part_of == route &&
            links.items[ROUTE(part->route)->last_link].parent != route)
            link_route(part->route, other_label(node, part));
    }
    if (parts >= MANY_KEYS && !is_attributes)
        merge_keys(first);
}

void path_set_add(PathSet *set, PathId id)
{
    for (int at = 0; at < set->count; at++)
        if (set->paths[at] == id)
            return;
    uint32_t rank = path_rank(path_get(id));
    int place = set->count;
    while (place && path_rank(path_get(set->paths[place - 1])) > rank)
        place--;
    if (set->count == MOST_PATHS)
        set->doubts |= HELD_OTHERWISE;
    else
        set->count++;
    for (int at = set->count - 1; at >= place; at--)
        set->paths[at] = at == place ? id : set->paths[at - 1];
}

static uint32_t parent_route(uint32_t route)
{
    return NODE(NODE(ROUTE(route)->node)->parent)->route;
}

static PathId follow(PathId id, const Link *link)
{
    const Node *parent = NODE(ROUTE(link->parent)->node);
    return path_extend(id, parent, link->label, NODE(ROUTE(link->target)->node));
}

#define EACH_LINK(link, route)                                                                     \
    for (const Link *link = &links.items[ROUTE(route)->last_link]; link != links.items;            \
         link = &links.items[link->next])

static void find_shortest(uint32_t route)
{
    const Node *node = NODE(ROUTE(route)->node);
    if (!node->parent)
        ROUTE(route)->shortest = path_begin(node);
    PathId *best = &ROUTE(route)->shortest;
    EACH_LINK (link, route) { /* of equals, the first in its object comes last, and wins */
        if (link->parent != parent_route(route))
            continue;
        PathId path = follow(ROUTE(link->parent)->shortest, link);
        if (!*best || path_rank(path_get(path)) <= path_rank(path_get(*best)))
            *best = path;
    }
}

static void add_side_way(uint32_t route, const Link *link)
{
    PathSet *set = &ROUTE(route)->set;
    uint32_t above = link->parent;
    for (int steps = 0; above > route && steps < LONGEST_LOOP; steps++)
        above = parent_route(above);
    if (above > route)
        set->doubts |= HELD_OTHERWISE;
    if (above >= route) /* the way leads through the node itself */
        return;
    path_set_add(set, follow(ROUTE(link->parent)->shortest, link));
}

static void find_all(uint32_t route)
{
    const Node *node = NODE(ROUTE(route)->node);
    PathSet *set = &ROUTE(route)->set;
    path_set_add(set, ROUTE(route)->shortest);
    if (node->unseen > 0 && node->sort != GLOBALS)
        set->doubts |= HELD_UNNAMED;
    if (routes_omit_parents(node))
        set->doubts |= HELD_OTHERWISE;
    EACH_LINK (link, route) {
        if (link->parent != parent_route(route)) {
            add_side_way(route, link);
            continue;
        }
        const PathSet *above = &ROUTE(link->parent)->set;
        for (int at = 0; at < above->count; at++)
            path_set_add(set, follow(above->paths[at], link));
        /* A named reference can be cut whatever else holds its object. */
        if (!link->label.name.string && !link->label.name.literal)
            set->doubts |= above->doubts;
    }
}

void routes_find(void)
{
    mark_side_ways();
    PUSH(routes, (Route){0});
    PUSH(links, (Link){0});
    EACH (index, reached)
        if (NODE(*index)->wanted)
            NODE(*index)->route = PUSH(routes, (Route){*index, .stack = NODE(*index)->route});
    for (uint32_t route = 1; route < routes.count; route++)
        link_parts(route);
    for (uint32_t route = 1; route < routes.count; route++)
        find_shortest(route);
    for (uint32_t route = 1; route < routes.count; route++)
        if (NODE(ROUTE(route)->node)->wanted == ON_SHORTEST_WAY)
            find_all(route);
}

const PathSet *routes_to(uint32_t node)
{
    return &ROUTE(NODE(node)->route)->set;
}
