/* A plug-in that calls every function of the interface. Its passes are scheduled by the tests. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "porcini_plugin.h"

#define API cx->api
#define KERNEL(name) \
    static int name(PorciniContext *cx, const PorciniTensor *in, size_t ins, const PorciniTensor *out, size_t outs)
#define INFER(name) static int name(PorciniContext *cx, const PorciniType *in, size_t ins, PorciniType *out, size_t outs)
#define FLOATS(tensor) ((float *)(tensor).data)

/* t::Affine(x, shift?) {gain = 2.0} */
static int read_gain(PorciniContext *cx) {
    double gain = API->attr(cx, PORCINI_THIS_NODE, "gain", PORCINI_FLOAT).number;
    if (gain < 0) return API->fail(cx, "gain is negative");
    *(float *)(cx->state = malloc(sizeof(float))) = gain;
    return 0;
}

KERNEL(affine) {
    if (ins != 2) return 2;
    float shift = in[1].dtype == PORCINI_NONE ? 0 : *FLOATS(in[1]);
    for (size_t i = 0; i < out->count; i++) FLOATS(*out)[i] = FLOATS(*in)[i] * *(float *)cx->state + shift;
    return 0;
}

/* t::Repeat(x, times) -> (x repeated along its first axis, the number of its elements) */
INFER(repeat_types) {
    PorciniTensor times = API->constant(cx, 1);
    int64_t factor = times.count ? *(int64_t *)times.data : PORCINI_UNKNOWN;
    if (in->rank > 0) out[0].dims[0] = API->combine_sizes(cx, in->dims[0], '*', factor);
    out[1] = (PorciniType){.dtype = PORCINI_I64};
    return 0;
}

KERNEL(repeat) {
    for (size_t i = 0; i < out->count; i++) FLOATS(*out)[i] = FLOATS(*in)[i % in->count];
    *(int64_t *)out[1].data = in->count;
    return 0;
}

/* t::Tick(x), which counts its calls */
KERNEL(tick) {
    *FLOATS(*out) = ++*(int *)cx->data;
    return 0;
}

KERNEL(sevens) {
    for (size_t i = 0; i < out->count; i++) FLOATS(*out)[i] = 7;
    return 0;
}

KERNEL(refuse) { return API->fail(cx, "not today"); }
KERNEL(mute) { return 3; }
KERNEL(meddle) { return API->nodes(cx).count; }
INFER(nonsense) { return out->rank = 99, 0; }

/* Prints the graph, and the attributes of each t::Note. */
static int describe(PorciniContext *cx) {
    PorciniIds nodes = API->nodes(cx);
    for (size_t i = 0; i < nodes.count; i++) {
        PorciniId node = nodes.ids[i], y = API->output(cx, node, 0);
        printf("%s %s: %zu inputs, %zu readers, first %d, last %d\n", API->op(cx, node), API->name(cx, node),
               API->input_count(cx, node), API->readers(cx, y).count,
               API->input(cx, node, 0) == API->graph_inputs(cx).ids[0],
               API->producer(cx, API->graph_outputs(cx).ids[0]) == node);
        if (strcmp(API->op(cx, node), "t::Note")) continue;
        PorciniAttr ints = API->attr(cx, node, "ints", PORCINI_INTS), texts = API->attr(cx, node, "texts", PORCINI_TEXTS);
        printf("%d %d %s %d %g %s %g %d\n", (int)API->attr(cx, node, "int", PORCINI_INT).integer,
               API->attr(cx, node, "dtype", PORCINI_DTYPE).integer == PORCINI_F16,
               (const char *)API->attr(cx, node, "text", PORCINI_TEXT).items,
               (int)((const int64_t *)ints.items)[ints.count - 1],
               ((const double *)API->attr(cx, node, "floats", PORCINI_FLOATS).items)[1],
               ((const char *const *)texts.items)[texts.count - 1],
               *FLOATS(*(const PorciniTensor *)API->attr(cx, node, "tensor", PORCINI_TENSOR).items),
               API->attr(cx, node, "unset", PORCINI_INT).kind);
    }
    return fflush(stdout);
}

/* Doubles each shift that is there and adds 10 where there is none, sets gains to 5, drops ticks, and puts
 * LeakyRelu in the place of Relu. */
static int edit(PorciniContext *cx) {
    PorciniIds nodes = API->nodes(cx);
    for (size_t i = 0; i < nodes.count; i++) {
        PorciniId node = nodes.ids[i], x = API->input(cx, node, 0);
        if (API->match(cx, node, "t::Tick(_)")) API->remove(cx, node);
        if (API->match(cx, node, "Relu(_)")) {
            PorciniAttr alpha = {.name = "alpha", .kind = PORCINI_FLOAT, .number = 0.5};
            API->replace(cx, API->output(cx, node, 0), API->build(cx, "LeakyRelu", &x, 1, &alpha, 1));
        }
        if (!API->match(cx, node, "t::Affine(...)")) continue;
        PorciniId shift = API->input(cx, node, 1);
        float value = shift ? 2 * *FLOATS(API->constant(cx, shift)) : 10;
        PorciniTensor tensor = {.dtype = PORCINI_F32, .count = 1, .data = &value};
        if (shift) API->set_constant(cx, shift, &tensor);
        API->set_input(cx, node, 1, shift ? shift : API->add_constant(cx, &tensor));
        API->set_attr(cx, node, &(PorciniAttr){.name = "gain", .kind = PORCINI_FLOAT, .number = 5});
    }
    return 0;
}

static int give_up(PorciniContext *cx) { return API->fail(cx, "no such luck"); }
static int bad_id(PorciniContext *cx) { return *API->op(cx, 999); }
static int bad_pattern(PorciniContext *cx) { return API->match(cx, API->nodes(cx).ids[0], "Rleu(x)"); }
static int bad_build(PorciniContext *cx) { return API->build(cx, "Add", API->graph_inputs(cx).ids, 1, NULL, 0); }
static int too_late(PorciniContext *cx) { return API->schedule(cx, PORCINI_END, "dce"), 0; }
static int vandal(PorciniContext *cx) { return API->remove(cx, API->nodes(cx).ids[0]), 0; }

static int load(PorciniContext *cx) {
    static int ticks;
    float half = 0.5;
    PorciniAttr gain = {.name = "gain", .kind = PORCINI_FLOAT, .number = 2};
    PorciniAttr notes[] = {
        {"int", PORCINI_INT, .integer = 4},
        {"dtype", PORCINI_DTYPE, .integer = PORCINI_F16},
        {"text", PORCINI_TEXT, .items = "plain"},
        {"ints", PORCINI_INTS, .items = (int64_t[]){1, 2}, .count = 2},
        {"floats", PORCINI_FLOATS, .items = (double[]){1, 2.5}, .count = 2},
        {"texts", PORCINI_TEXTS, .items = (const char *[]){"a", "b"}, .count = 2},
        {"tensor", PORCINI_TENSOR, .items = &(PorciniTensor){.dtype = PORCINI_F32, .count = 1, .data = &half}},
        {"unset"},
    };
    PorciniOp ops[] = {
        {"t::Affine", "Scales and shifts.", "x, shift?", .const_inputs = "shift", .attrs = &gain, .attr_count = 1,
         .kernel = {affine, read_gain, free, PORCINI_F32}},
        {"t::Repeat", .inputs = "x, times", "y, count", "times", .infer = repeat_types, .kernel = {repeat}},
        {"t::Tick", .inputs = "x", .flags = PORCINI_STATEFUL, .kernel = {tick, .data = &ticks}},
        {"t::Note", .inputs = "x", .attrs = notes, .attr_count = sizeof notes / sizeof *notes},
        {"t::Refuse", .inputs = "x", .kernel = {refuse}},
        {"t::Mute", .inputs = "x", .kernel = {mute}},
        {"t::Meddle", .inputs = "x", .kernel = {meddle}},
        {"t::Nonsense", .inputs = "x", .infer = nonsense, .kernel = {sevens}},
    };
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) API->add_op(cx, &ops[i]);
    API->add_reference(cx, "t::Note", &(PorciniKernel){sevens}, 0);
#ifdef TANH_FLAGS
    API->add_kernel(cx, "Tanh", &(PorciniKernel){sevens, .dtype = PORCINI_F32}, TANH_FLAGS);
#endif
#define PASS(run) API->add_pass(cx, #run, NULL, run, NULL)
    PASS(describe), PASS(edit), PASS(give_up), PASS(bad_id), PASS(bad_pattern), PASS(bad_build), PASS(too_late);
    PASS(vandal);
    API->add_pass(cx, "../up/and out", NULL, edit, NULL);
    return 0;
}

PORCINI_PLUGIN(load)
