/* Reads a handwritten seven, then teaches the model to call it a one.
 *
 *     digits MODEL [FINE_TUNED_MODEL] */
#include <stdio.h>
#include <stdlib.h>

#include "porcini.h"

enum { SIDE = 8, STEPS = 20 };

static const char PICTURE[SIDE * SIDE + 1] = "...+##.."
                                             "..+###.."
                                             "....++.."
                                             "....##+."
                                             "..+##+.."
                                             "...+#..."
                                             "...++..."
                                             "...#....";

static void check(PorciniStatus status) {
    if (status != PORCINI_OK) {
        fprintf(stderr, "error: %s\n", porcini_last_error());
        exit(1);
    }
}

static void describe(const PorciniTensorInfo *info) {
    printf("%s:", info->name);
    for (int axis = 0; axis < info->type.rank; axis++) printf(" %s", info->dim_names[axis]);
    printf("\n");
}

static size_t read_digit(const PorciniModel *model, const PorciniNamedTensor *image) {
    PorciniOutputs *outputs;
    check(porcini_run(model, image, 1, &outputs));
    const PorciniTensor *output = &outputs->items[0].tensor;
    const float *probabilities = output->data;
    size_t best = 0;
    for (size_t digit = 1; digit < output->count; digit++) {
        if (probabilities[digit] > probabilities[best]) best = digit;
    }
    porcini_outputs_free(outputs);
    return best;
}

#ifndef RUNTIME_ONLY
static void fine_tune(const PorciniModel *model, const PorciniNamedTensor *image, int64_t digit, const char *path) {
    const PorciniTensor labels = {.dtype = PORCINI_I64, .rank = 1, .shape = (size_t[]){1}, .count = 1, .data = &digit};
    PorciniTrainer *trainer;
    check(porcini_trainer_new(model, &(PorciniTrainOptions){.optimizer = "adam", .lr = 0.01}, &trainer));
    for (int step = 0; step < STEPS; step++) check(porcini_trainer_step(trainer, image, 1, &labels, NULL));

    PorciniModel *tuned;
    check(porcini_trainer_model(trainer, &tuned));
    printf("After %d steps it reads %zu.\n", STEPS, read_digit(tuned, image));
    check(porcini_save(tuned, path));
    porcini_model_free(tuned);
    porcini_trainer_free(trainer);
}
#endif

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "usage: %s MODEL [FINE_TUNED_MODEL]\n", argv[0]);
        return 2;
    }
    PorciniModel *model;
    check(porcini_load(argv[1], &(PorciniOptions){.threads = 1}, &model));

    PorciniSignature signature;
    check(porcini_describe(model, &signature));
    for (size_t i = 0; i < signature.input_count; i++) describe(&signature.inputs[i]);
    for (size_t i = 0; i < signature.output_count; i++) describe(&signature.outputs[i]);

    float pixels[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) pixels[i] = PICTURE[i] == '#' ? 1.0f : PICTURE[i] == '+' ? 0.5f : 0.0f;
    const size_t shape[] = {1, 1, SIDE, SIDE};
    const PorciniNamedTensor image = {
        "image", {.dtype = PORCINI_F32, .rank = 4, .shape = shape, .count = SIDE * SIDE, .data = pixels}};
    printf("It reads %zu.\n", read_digit(model, &image));

#ifndef RUNTIME_ONLY
    if (argc == 3) fine_tune(model, &image, 1, argv[2]);
#endif
    porcini_model_free(model);
    return 0;
}
