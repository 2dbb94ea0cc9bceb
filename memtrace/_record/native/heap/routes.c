#include "routes.h"

#include "arrays.h"
#include "search.h"

#define MAX_PARENTS 32
#define MANY_KEYS 4
#define MAX_LOOP_LENGTH 32

enum { SIDE_ROUTE = 1, MAIN_ROUTE }; /* a node's route_kind */

/* A labelled edge between two nodes on routes. */
typedef struct {
    uint32_t parent, target; /* indices in `routes` */
    uint32_t next;           /* the previous link to the same target */
    EdgeLabel label;
} RouteLink;

/* The route to one node. A parent's route comes before those of its children. */
typedef struct {
    uint32_t node, stack, last_link;
    uint32_t child_of; /* equals `labelling` if that route has an edge to this one */
    PathId shortest;
    PathSet set;
} Route;

static VECTOR(Route) routes;
static VECTOR(RouteLink) links;
static uint32_t labelling; /* the route whose edges are being labelled */

#define ROUTE(index) (&routes.items[index])

/* Marks a node and its ancestors. Until routes_find numbers the routes, `route` holds the stack. */
static void mark_route(uint32_t index, uint8_t route_kind, uint32_t stack)
{
    for (; index && NODE(index)->route_kind < route_kind; index = NODE(index)->parent) {
        NODE(index)->route_kind = route_kind;
        NODE(index)->route = stack;
    }
}

void routes_request(uint32_t node, uint32_t stack)
{
    mark_route(node, MAIN_ROUTE, stack);
}

/* Whether an edge into a main route gives another path. Those from an instance to its class, and
 * from a view to its base, do not. */
static bool is_side_edge(const Node *node, const Node *child)
{
    return child->route_kind == MAIN_ROUTE && child->kind < GLOBALS && child->kind != CLASS &&
           !is_base_of(child->object, node->object, node->kind);
}

/* Sets other_parents above MAX_PARENTS where a parent is garbage, or one too many to follow. */
static void mark_side_routes(void)
{
    uint32_t index = 1;
    for (uint32_t edge = 0; edge < edges.count; edge++) {
        Node *child = NODE(edges.items[edge]);
        if (!child->route_kind)
            continue;
        while (NODE(index + 1)->first_edge <= edge)
            index++;
        if (child->parent == index || !is_side_edge(NODE(index), child))
            continue;
        if (!NODE(index)->root || child->other_parents >= MAX_PARENTS) {
            child->other_parents = MAX_PARENTS + 1;
        } else if (!NODE(index)->route_kind) {
            child->other_parents++;
            mark_route(index, SIDE_ROUTE, child->route);
        }
    }
}

/* Labelling the edges */

/* Several items of one container that lead to the same node need only one link. */
static void add_link(uint32_t target, EdgeLabel label)
{
    const RouteLink *last = &links.items[ROUTE(target)->last_link];
    if (last->parent != labelling || last->label.kind != VIA_ITEM || label.kind != VIA_ITEM)
        ROUTE(target)->last_link =
            PUSH(links, (RouteLink){labelling, target, ROUTE(target)->last_link, label});
}

static void link_child(PyObject *child, EdgeLabel label)
{
    const Node *node = NODE(graph_find(child));
    if (node->route_kind && ROUTE(node->route)->child_of == labelling)
        add_link(node->route, label);
}

/* If many keys of a dict lead to blocks from one stack, they are data, and are written as [*]. */
static void merge_keys(size_t first)
{
    static HashTable counts;
    for (int pass = 0; pass < 2; pass++)
        for (RouteLink *link = links.items + first; link < links.items + links.count; link++) {
            if (link->label.kind != VIA_NAMED_ITEM)
                continue;
            uint64_t key = (uint64_t)labelling << 32 | ROUTE(link->target)->stack;
            uint64_t *count = &sandbox_entry(&counts, key)->size;
            if (pass == 0)
                ++*count;
            else if (*count >= MANY_KEYS)
                link->label = (EdgeLabel){.kind = VIA_ITEM};
        }
}

static bool is_instance_dict(const Route *route)
{
    for (uint32_t at = route->last_link; at; at = links.items[at].next)
        if (links.items[at].label.kind == VIA_INSTANCE_DICT)
            return true;
    /* A threading.local has a dict of threads, and in that a dict of attributes for each. */
    const Node *parent = NODE(NODE(route->node)->parent);
    return NODE(parent->parent)->kind == THREAD_LOCAL && route->last_link &&
           links.items[route->last_link].label.kind == VIA_ITEM;
}

/* Labels the edges from one route to the others. */
static void link_children(uint32_t route)
{
    uint32_t index = ROUTE(labelling = route)->node;
    const Node *node = NODE(index);
    size_t first = links.count, children = 0;
    EACH_EDGE (edge, index) {
        const Node *child = NODE(edges.items[edge]);
        if (child->route_kind && (child->parent == index || is_side_edge(node, child))) {
            ROUTE(child->route)->child_of = route;
            children++;
        }
    }
    if (!children)
        return;
    bool is_attributes = is_instance_dict(ROUTE(route));
    each_label(node, is_attributes, link_child);
    EACH_EDGE (edge, index) {
        const Node *child = NODE(edges.items[edge]);
        if (child->route_kind && ROUTE(child->route)->child_of == route &&
            links.items[ROUTE(child->route)->last_link].parent != route)
            add_link(child->route, default_label(node, child));
    }
    if (children >= MANY_KEYS && !is_attributes)
        merge_keys(first);
}

/* Building the paths */

void path_set_add(PathSet *set, PathId id)
{
    for (int at = 0; at < set->count; at++)
        if (set->paths[at] == id)
            return;
    uint32_t rank = path_rank(path_get(id));
    int place = set->count;
    while (place && path_rank(path_get(set->paths[place - 1])) > rank)
        place--;
    if (set->count == MAX_PATHS)
        set->missing |= MISSING_OTHER;
    else
        set->count++;
    for (int at = set->count - 1; at >= place; at--)
        set->paths[at] = at == place ? id : set->paths[at - 1];
}

static uint32_t parent_route(uint32_t route)
{
    return NODE(NODE(ROUTE(route)->node)->parent)->route;
}

static PathId follow(PathId id, const RouteLink *link)
{
    const Node *parent = NODE(ROUTE(link->parent)->node);
    return path_extend(id, parent, link->label, NODE(ROUTE(link->target)->node));
}

#define EACH_LINK(link, route)                                                                     \
    for (const RouteLink *link = &links.items[ROUTE(route)->last_link]; link != links.items;       \
         link = &links.items[link->next])

static void find_shortest_path(uint32_t route)
{
    const Node *node = NODE(ROUTE(route)->node);
    if (!node->parent)
        ROUTE(route)->shortest = path_begin(node);
    PathId *best = &ROUTE(route)->shortest;
    EACH_LINK (link, route) { /* in a tie, the last link wins: the first in its object */
        if (link->parent != parent_route(route))
            continue;
        PathId path = follow(ROUTE(link->parent)->shortest, link);
        if (!*best || path_rank(path_get(path)) <= path_rank(path_get(*best)))
            *best = path;
    }
}

/* Adds the path through a parent other than the one on the shortest path. */
static void add_side_path(uint32_t route, const RouteLink *link)
{
    PathSet *set = &ROUTE(route)->set;
    uint32_t ancestor = link->parent;
    for (int steps = 0; ancestor > route && steps < MAX_LOOP_LENGTH; steps++)
        ancestor = parent_route(ancestor);
    if (ancestor > route)
        set->missing |= MISSING_OTHER;
    set->passes_cycle |= ancestor == route;
    if (ancestor >= route) /* the path would pass through the node itself */
        return;
    path_set_add(set, follow(ROUTE(link->parent)->shortest, link));
}

/* Extends each of the parent's paths, and adds the side paths. */
static void find_all_paths(uint32_t route)
{
    const Node *node = NODE(ROUTE(route)->node);
    PathSet *set = &ROUTE(route)->set;
    path_set_add(set, ROUTE(route)->shortest);
    if (node->hidden_refs > 0 && node->kind != GLOBALS)
        set->missing |= MISSING_UNNAMED;
    if (node->other_parents > MAX_PARENTS)
        set->missing |= MISSING_OTHER;
    EACH_LINK (link, route) {
        if (link->parent != parent_route(route)) {
            add_side_path(route, link);
            continue;
        }
        const PathSet *inherited = &ROUTE(link->parent)->set;
        /* The user can clear a named reference, whatever else keeps the parent. */
        bool is_named = name_exists(link->label.name);
        for (int at = 0; at < inherited->count; at++)
            if (!is_named || !at || path_get(inherited->paths[at]).text)
                path_set_add(set, follow(inherited->paths[at], link));
        set->missing |= is_named ? 0 : inherited->missing;
        set->passes_cycle |= inherited->passes_cycle && NODE(node->parent)->kind != GLOBALS;
    }
}

void routes_find(void)
{
    mark_side_routes();
    PUSH(routes, (Route){0});
    PUSH(links, (RouteLink){0});
    EACH (index, reached_nodes)
        if (NODE(*index)->route_kind)
            NODE(*index)->route = PUSH(routes, (Route){*index, .stack = NODE(*index)->route});
    for (uint32_t route = 1; route < routes.count; route++)
        link_children(route);
    for (uint32_t route = 1; route < routes.count; route++)
        find_shortest_path(route);
    for (uint32_t route = 1; route < routes.count; route++)
        if (NODE(ROUTE(route)->node)->route_kind == MAIN_ROUTE)
            find_all_paths(route);
}

const PathSet *routes_to(uint32_t node)
{
    return &ROUTE(NODE(node)->route)->set;
}
