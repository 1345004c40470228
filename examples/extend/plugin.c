/* Adds an operator with its gradient, and a pass that fuses a pattern into it.
 *
 *     cc -shared -fPIC -O2 -Iinclude examples/extend/plugin.c -o scale.so */
#include "porcini_plugin.h"

static int scale(PorciniContext *cx, const PorciniTensor *in, size_t in_count, const PorciniTensor *out,
                 size_t out_count) {
    if (in[0].dtype != PORCINI_F32 || in[1].dtype != PORCINI_F32 || in[1].count != 1)
        return cx->api->fail(cx, "x must hold f32, and gain one f32");
    const float *x = in[0].data, gain = *(const float *)in[1].data;
    float *y = out[0].data;
    for (size_t i = 0; i < out[0].count; i++) y[i] = x[i] * gain;
    return 0;
}

static int scale_gradient(PorciniContext *cx, const PorciniBackward *node) {
    const PorciniApi *api = cx->api;
    PorciniId by_x[] = {node->cotangents[0], node->inputs[1]}, by_gain[] = {node->cotangents[0], node->inputs[0]};
    PorciniId terms = api->build(cx, "Mul", by_gain, 2, NULL, 0);
    PorciniAttr flat = {.name = "keep_dims", .kind = PORCINI_INT, .integer = 0};
    node->gradients[0] = api->build(cx, "lab::Scale", by_x, 2, NULL, 0);
    node->gradients[1] = api->build(cx, "ReduceSum", &terms, 1, &flat, 1);
    return 0;
}

static int fuse_scale(PorciniContext *cx) {
    const PorciniApi *api = cx->api;
    PorciniIds nodes = api->nodes(cx);
    for (size_t i = 0; i < nodes.count; i++) {
        if (!api->match(cx, nodes.ids[i], "Mul(x, const gain)")) continue;
        PorciniId inputs[] = {api->captured(cx, "x"), api->captured(cx, "gain")};
        PorciniType gain = api->type(cx, inputs[1]);
        if (gain.dtype == PORCINI_F32 && gain.rank == 0)
            api->replace(cx, api->output(cx, nodes.ids[i], 0), api->build(cx, "lab::Scale", inputs, 2, NULL, 0));
    }
    return 0;
}

static int load(PorciniContext *cx) {
    PorciniOp op = {.name = "lab::Scale", .inputs = "x, gain", .const_inputs = "gain", .kernel = {.compute = scale}};
    cx->api->add_op(cx, &op);
    cx->api->add_gradient(cx, "lab::Scale", scale_gradient, NULL, 0);
    cx->api->add_pass(cx, "fuse-scale", "Finds products with one constant.", fuse_scale, NULL);
    cx->api->schedule(cx, PORCINI_BEGIN, "fuse-scale");
    return 0;
}

PORCINI_PLUGIN(load)
