/* Works the C API on y = x + w, with right and wrong arguments: embed MODEL PROTECTED_MODEL PLUGIN PLUGIN_MODEL */
#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "porcini.h"
#include "porcini_plugin.h"

#define OK(call) assert((call) == PORCINI_OK)
#define FAILS(kind, words, call) assert((call) == PORCINI_ERROR_##kind && says(words))

static float xs[] = {1, 2, 3, 4};
static const size_t SHAPE[] = {2, 2};
static const PorciniNamedTensor X = {"x", {PORCINI_F32, 2, SHAPE, 4, xs}};

static int says(const char *words) {
    fprintf(stderr, "%s\n", porcini_last_error());
    return strstr(porcini_last_error(), words) != NULL;
}

static void gives(const PorciniModel *model, const float *expected) {
    PorciniOutputs *outputs;
    OK(porcini_run(model, &X, 1, &outputs));
    const PorciniTensor y = outputs->items[0].tensor;
    assert(outputs->count == 1 && strcmp(outputs->items[0].name, "y") == 0);
    assert(y.dtype == PORCINI_F32 && y.rank == 2 && y.shape[0] == 2 && y.shape[1] == 2 && y.count == 4);
    assert(memcmp(y.data, expected, sizeof xs) == 0);
    porcini_outputs_free(outputs);
}

static void *run_often(void *model) {
    assert(*porcini_last_error() == 0);
    for (int i = 0; i < 1000; i++) gives(model, (float[]){11, 22, 13, 24});
    return NULL;
}

static void loading(char **paths) {
    PorciniModel *model = (PorciniModel *)xs;
    FAILS(INVALID, "path is null", porcini_load(NULL, NULL, &model));
    assert(model == NULL);
    FAILS(INVALID, "result is null", porcini_load(paths[0], NULL, NULL));
    FAILS(IO, "absent", porcini_load("absent\xff", NULL, &model));
    FAILS(UNSUPPORTED, "f8", porcini_load(paths[0], &(PorciniOptions){.precision = "f8"}, &model));
    FAILS(INVALID, "UTF-8", porcini_load(paths[0], &(PorciniOptions){.precision = "\xff"}, &model));
    FAILS(INPUT, "threads", porcini_load(paths[0], &(PorciniOptions){.threads = -1}, &model));
    FAILS(INVALID, "key", porcini_load(paths[0], &(PorciniOptions){.key_size = 32}, &model));
    FAILS(INVALID, "bytes", porcini_load_bytes(NULL, 9, NULL, &model));
    FAILS(INVALID, "bytes", porcini_load_bytes("", -1, NULL, &model));
    FAILS(INVALID, "empty", porcini_load_bytes(NULL, 0, NULL, &model));

    char bytes[1 << 16];
    FILE *file = fopen(paths[1], "rb");
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    FAILS(INVALID, "key", porcini_load_bytes(bytes, size, NULL, &model));
    const char key[32] = {0, 1};
    OK(porcini_load_bytes(bytes, size, &(PorciniOptions){.precision = "fast", .key = key, .key_size = 32}, &model));
    memset(bytes, 0, size);
    gives(model, (float[]){11, 22, 13, 24});
    FAILS(INVALID, "protected", porcini_save(model, "clear.onnx"));
    FAILS(INVALID, "path is null", porcini_save(model, NULL));
    porcini_model_free(model);

    FAILS(UNSUPPORTED, "Scale", porcini_load(paths[3], NULL, &model));
    OK(porcini_load(paths[3], &(PorciniOptions){.plugins = (const char *[]){paths[2]}, .plugin_count = 1}, &model));
    gives(model, (float[]){3, 6, 9, 12});
    porcini_model_free(model);
}

static void describing(const PorciniModel *model) {
    PorciniSignature signature;
    FAILS(INVALID, "model is null", porcini_describe(NULL, &signature));
    FAILS(INVALID, "result is null", porcini_describe(model, NULL));
    OK(porcini_describe(model, &signature));
    const PorciniType x = signature.inputs->type, y = signature.outputs->type;
    assert(signature.input_count == 1 && signature.output_count == 1 && x.dtype == PORCINI_F32 && x.rank == 2);
    assert(x.dims[0] < PORCINI_UNKNOWN && x.dims[0] == y.dims[0] && x.dims[1] == 2);
    assert(strcmp(signature.inputs->dim_names[0], "N") == 0);
}

static void running(PorciniModel *model) {
    PorciniOutputs *outputs;
#define RUN(...) porcini_run(model, &(PorciniNamedTensor){__VA_ARGS__}, 1, &outputs)
    FAILS(INVALID, "model is null", porcini_run(NULL, &X, 1, &outputs));
    FAILS(INVALID, "inputs", porcini_run(model, NULL, 1, &outputs));
    FAILS(INVALID, "result is null", porcini_run(model, &X, 1, NULL));
    FAILS(INPUT, "missing", porcini_run(model, NULL, 0, &outputs));
    FAILS(INVALID, "name is null", RUN(NULL, X.tensor));
    FAILS(INPUT, "no input \"z\"", RUN("z", X.tensor));
    FAILS(INPUT, "got i32[2,2]", RUN("x", {PORCINI_I32, 2, SHAPE, 4, xs}));
    FAILS(INVALID, "99", RUN("x", {99, 2, SHAPE, 4, xs}));
    FAILS(LIMIT, "rank", RUN("x", {PORCINI_F32, -1, SHAPE, 4, xs}));
    FAILS(LIMIT, "input \"x\"", RUN("x", {PORCINI_F32, 2, (size_t[]){-1, 2}, -2, xs}));
    FAILS(INVALID, "not 3", RUN("x", {PORCINI_F32, 2, SHAPE, 3, xs}));
    FAILS(INVALID, "null", RUN("x", {PORCINI_F32, 2, NULL, 4, xs}));
    FAILS(INVALID, "null", RUN("x", {PORCINI_F32, 2, SHAPE, 4, NULL}));
    assert(outputs == NULL);
    OK(RUN("x", {PORCINI_F32, 2, (size_t[]){0, 2}, 0, NULL}));
    assert(outputs->items->tensor.count == 0);
    porcini_outputs_free(outputs);

    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, run_often, model);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

/* With x as the labels, the loss is the mean of w squared, and its gradient is w. */
static void training(PorciniModel *model) {
    PorciniTrainer *trainer;
#define NEW(...) porcini_trainer_new(model, &(PorciniTrainOptions){__VA_ARGS__}, &trainer)
    FAILS(INVALID, "model is null", porcini_trainer_new(NULL, NULL, &trainer));
    FAILS(INVALID, "hinge", NEW(.loss = "hinge"));
    FAILS(INVALID, "lr", NEW(.lr = NAN));
    FAILS(INVALID, "pattern is null", NEW(.train = (const char *[]){NULL}, .train_count = 1));
    OK(NEW(.loss = "mse", .lr = 0.5, .train = (const char *[]){"w"}, .train_count = 1));

    PorciniOutputs *outputs;
    OK(porcini_run(model, &X, 1, &outputs));
    porcini_model_free(model);
    assert(((float *)outputs->items->tensor.data)[3] == 24 && strcmp(outputs->items->name, "y") == 0);
    porcini_outputs_free(outputs);

    double loss;
    const PorciniTensor nans = {PORCINI_F32, 2, SHAPE, 4, (float[]){NAN, 0, 0, 0}};
    FAILS(INVALID, "trainer is null", porcini_trainer_step(NULL, &X, 1, &X.tensor, &loss));
    FAILS(INVALID, "labels is null", porcini_trainer_step(trainer, &X, 1, NULL, &loss));
    FAILS(NOT_FINITE, "finite", porcini_trainer_step(trainer, &X, 1, &nans, &loss));
    OK(porcini_trainer_step(trainer, &X, 1, &X.tensor, &loss));
    assert(loss == 250);
    OK(porcini_trainer_model(trainer, &model));
    porcini_trainer_free(trainer);
    gives(model, (float[]){6, 12, 8, 14});
    porcini_model_free(model);
}

int main(int argc, char **argv) {
    assert(argc == 5);
    loading(argv + 1);
    PorciniModel *model;
    OK(porcini_load(argv[1], NULL, &model));
    describing(model);
    running(model);
    training(model);
    porcini_model_free(NULL);
    porcini_outputs_free(NULL);
    porcini_trainer_free(NULL);
    puts(porcini_version());
    return 0;
}
