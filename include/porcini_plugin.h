/* The interface of Porcini's native plug-ins. A plug-in includes this file and links against nothing.
 *
 * Porcini calls a plug-in's functions with a context, through which they call back. Each returns 0, or anything else
 * to fail. After one call back has gone wrong, the others do nothing and give zeros, and Porcini reports that first
 * fault when the function returns. Pointers that Porcini gives are valid until then, and it copies what it is given.
 * Many threads may be in a plug-in's functions at once, each with its own context.
 *
 * Within a version, PorciniApi grows at its end and no other struct changes. Text is UTF-8. */
#ifndef PORCINI_PLUGIN_H
#define PORCINI_PLUGIN_H

#include "porcini_tensor.h"

#define PORCINI_PLUGIN_VERSION 1

/* The kinds of attribute, and the fields that hold each. */
enum {
    PORCINI_UNSET,
    PORCINI_INT,    /* integer. True is 1. */
    PORCINI_FLOAT,  /* number */
    PORCINI_DTYPE,  /* integer */
    PORCINI_TEXT,   /* items is a const char * */
    PORCINI_INTS,   /* items points to count of int64_t */
    PORCINI_FLOATS, /* items points to count of double */
    PORCINI_TEXTS,  /* items points to count of const char * */
    PORCINI_TENSOR  /* items points to a PorciniTensor */
};

typedef struct {
    const char *name;
    int32_t kind;
    int64_t integer;
    double number;
    const void *items;
    size_t count;
} PorciniAttr;

/* A node or a value of the graph that a pass is editing. 0 is none. */
typedef uint32_t PorciniId;

typedef struct {
    const PorciniId *ids;
    size_t count;
} PorciniIds;

/* For attr: the node that is being inferred, prepared, computed or differentiated. */
enum { PORCINI_THIS_NODE = 0 };

typedef struct PorciniApi PorciniApi;

/* Porcini's own fields follow these, so never copy one. */
typedef struct {
    const PorciniApi *api;
    void *data;  /* What was registered with this function. */
    void *state; /* What prepare set for this node. */
} PorciniContext;

/* Code that computes an operator. It has an input for each that the operator names, and more if the last is `...`.
 * Inputs that became attributes are among them. Only compute is needed. */
typedef struct {
    int (*compute)(PorciniContext *cx, const PorciniTensor *inputs, size_t input_count, const PorciniTensor *outputs,
                   size_t output_count);
    int (*prepare)(PorciniContext *cx); /* Reads a node's attributes into cx->state, before any compute for it. */
    void (*release)(void *state);       /* Frees the state of a prepare that returned 0. */
    int32_t dtype;                      /* If set, it takes only nodes whose first input has this element type. */
    void *data;
} PorciniKernel;

enum {
    PORCINI_REPLACE = 1, /* It may take the place of another of that name, even a built-in. */
    PORCINI_STATEFUL = 2 /* The operator is never folded, merged, reordered or dropped. */
};

/* Lists of names are separated by commas. Only name is needed. */
typedef struct {
    const char *name; /* "domain::Name" binds it to that operator of an ONNX custom domain. */
    const char *doc;
    const char *inputs;       /* "x?" may be left out, and a last "x..." is any number of values. */
    const char *outputs;      /* NULL is "y". */
    const char *const_inputs; /* Those that become attributes when they are constant. */
    const PorciniAttr *attrs; /* With their defaults. */
    size_t attr_count;
    uint32_t flags;
    /* Each output starts as the first input's type. This is called again once a run's sizes are known, and must then
     * give every size. It is given the data of the kernel below. */
    int (*infer)(PorciniContext *cx, const PorciniType *inputs, size_t input_count, PorciniType *outputs,
                 size_t output_count);
    PorciniKernel kernel;
} PorciniOp;

/* The values of a node that is being differentiated. Inputs that became attributes are among them, as constants. */
typedef struct {
    const PorciniId *inputs;
    PorciniId *gradients; /* To be set, for each input that has one, to a value of that input's type and shape. */
    size_t input_count;
    const PorciniId *outputs;
    const PorciniId *cotangents; /* For each output that holds floats. */
    size_t output_count;
} PorciniBackward;

enum { PORCINI_BEGIN, PORCINI_END };

struct PorciniApi {
    size_t size; /* Of this table, in bytes. */

    /* Anywhere. `return cx->api->fail(cx, "why");` */
    int (*fail)(PorciniContext *cx, const char *message);

    /* While loading. */
    void (*add_op)(PorciniContext *cx, const PorciniOp *op);
    void (*add_kernel)(PorciniContext *cx, const char *op, const PorciniKernel *kernel, uint32_t flags);
    void (*add_reference)(PorciniContext *cx, const char *op, const PorciniKernel *kernel, uint32_t flags);
    void (*add_pass)(PorciniContext *cx, const char *name, const char *doc, int (*run)(PorciniContext *cx), void *data);
    void (*schedule)(PorciniContext *cx, int32_t position, const char *pass);

    /* In an operator's functions, or in a pass. */
    /* An attribute that must be of this kind if it is set. Otherwise the result's kind is PORCINI_UNSET. */
    PorciniAttr (*attr)(PorciniContext *cx, PorciniId node, const char *name, int32_t kind);
    /* A value's elements, or PORCINI_NONE if they are not known. In infer, value is the position of an input. */
    PorciniTensor (*constant)(PorciniContext *cx, PorciniId value);
    /* The sign is '+', '-', '*', or '/', which rounds down. */
    int64_t (*combine_sizes)(PorciniContext *cx, int64_t a, char sign, int64_t b);

    /* In a pass, which is run on the graph and then on each region. Ids stay valid until it returns. */
    PorciniIds (*nodes)(PorciniContext *cx);
    PorciniIds (*graph_inputs)(PorciniContext *cx);
    PorciniIds (*graph_outputs)(PorciniContext *cx);
    const char *(*op)(PorciniContext *cx, PorciniId node);
    const char *(*name)(PorciniContext *cx, PorciniId node);
    PorciniId (*input)(PorciniContext *cx, PorciniId node, size_t index);
    size_t (*input_count)(PorciniContext *cx, PorciniId node);
    PorciniId (*output)(PorciniContext *cx, PorciniId node, size_t index);
    PorciniId (*producer)(PorciniContext *cx, PorciniId value);
    PorciniIds (*readers)(PorciniContext *cx, PorciniId value);
    PorciniType (*type)(PorciniContext *cx, PorciniId value);
    /* Whether a pattern such as "Mul(x, const gain)" matches here. captured then gives the values that it names. */
    int (*match)(PorciniContext *cx, PorciniId node, const char *pattern);
    PorciniId (*captured)(PorciniContext *cx, const char *name);
    /* Adds a node, and gives its first result. */
    PorciniId (*build)(PorciniContext *cx, const char *op, const PorciniId *inputs, size_t input_count,
                       const PorciniAttr *attrs, size_t attr_count);
    PorciniId (*add_constant)(PorciniContext *cx, const PorciniTensor *tensor);
    void (*set_constant)(PorciniContext *cx, PorciniId value, const PorciniTensor *tensor);
    /* Makes the readers of one value read another. Nodes that nothing reads are cleared away afterwards. */
    void (*replace)(PorciniContext *cx, PorciniId old_value, PorciniId new_value);
    void (*set_input)(PorciniContext *cx, PorciniId node, size_t index, PorciniId value);
    void (*set_attr)(PorciniContext *cx, PorciniId node, const PorciniAttr *attr);
    void (*remove)(PorciniContext *cx, PorciniId node);

    /* While loading. The rule may call what a pass may, as far as add_constant: it only adds to the graph. */
    void (*add_gradient)(PorciniContext *cx, const char *op, int (*rule)(PorciniContext *cx, const PorciniBackward *node),
                         void *data, uint32_t flags);

    /* While loading. An opaque predicate gives 0 for no, more for yes, and less to fail. Threads may ask it at once. */
    void (*add_predicate)(PorciniContext *cx, const char *name, int (*ask)(void *data, float a, float b), void *data);
};

/* What the entry point gives. Every version starts it with its number. */
typedef struct {
    uint32_t version;
    size_t api_size;
    int (*load)(PorciniContext *cx);
} PorciniPlugin;

#ifdef __cplusplus
#define PORCINI_LINKAGE extern "C"
#else
#define PORCINI_LINKAGE
#endif
#ifdef _WIN32
#define PORCINI_EXPORT PORCINI_LINKAGE __declspec(dllexport)
#else
#define PORCINI_EXPORT PORCINI_LINKAGE __attribute__((visibility("default")))
#endif

/* Defines the entry point. `load` is called once for each registry that loads the plug-in. */
#define PORCINI_PLUGIN(load)                                                                     \
    PORCINI_EXPORT const PorciniPlugin *porcini_plugin(void) {                                   \
        static const PorciniPlugin plugin = {PORCINI_PLUGIN_VERSION, sizeof(PorciniApi), load}; \
        return &plugin;                                                                          \
    }

#endif
