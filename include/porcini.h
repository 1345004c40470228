// Porcini's C API. Link against porcini_c.
//
// A function that gives a PorciniStatus gives PORCINI_OK, or else porcini_last_error says what went wrong. A result
// that is a pointer is then null. A null argument is an error unless its function says otherwise; any other pointer
// must be valid. Nothing that you pass is kept after the call. Text is UTF-8, and ends in a zero byte.

#ifndef PORCINI_H
#define PORCINI_H

// Generated from crates/capi by `UPDATE_DOCS=1 cargo test -p porcini-capi`.

#include "porcini_tensor.h"

// How a call went. Later releases may add kinds of error.
typedef enum {
    // It succeeded.
    PORCINI_OK = 0,
    // An argument is wrong, or a file breaks the rules of its format.
    PORCINI_ERROR_INVALID = 1,
    // The model does not take these inputs.
    PORCINI_ERROR_INPUT = 2,
    // The request is valid, but Porcini does not implement it.
    PORCINI_ERROR_UNSUPPORTED = 3,
    // The request passes a documented limit, or memory ran out.
    PORCINI_ERROR_LIMIT = 4,
    // The operating system refused to read or write.
    PORCINI_ERROR_IO = 5,
    // Training met an infinity or a NaN. The last good weights are kept.
    PORCINI_ERROR_NOT_FINITE = 6,
    // A plug-in's function failed.
    PORCINI_ERROR_CALLBACK = 7,
    // A fault in Porcini itself.
    PORCINI_ERROR_INTERNAL = 8,
} PorciniStatus;

// A compiled model. It never changes, and many threads may use it at once.
typedef struct PorciniModel PorciniModel;

// Trains a copy of a model's weights. Threads that share one take turns.
typedef struct PorciniTrainer PorciniTrainer;

// How a model is loaded. A field that is zero has its default.
typedef struct {
    // How many threads one run may use. The default is one for each CPU that affinity and quotas allow.
    size_t threads;
    // "f32", the default, or "fast".
    const char *precision;
    // The key or the passphrase of an encrypted file.
    const void *key;
    // Its length in bytes.
    size_t key_size;
    // The paths of native plug-ins. Loading one runs its code.
    const char *const *plugins;
    // How many there are.
    size_t plugin_count;
} PorciniOptions;

// An input or an output of a model.
typedef struct {
    // Its name.
    const char *name;
    // Its element type and its sizes, of which those that are not fixed are negative.
    PorciniType type;
    // Each size as text, such as "batch" or "8".
    const char *const *dim_names;
} PorciniTensorInfo;

// What a model takes and gives, in the graph's order.
typedef struct {
    // What it takes.
    const PorciniTensorInfo *inputs;
    // How many inputs there are.
    size_t input_count;
    // What it gives.
    const PorciniTensorInfo *outputs;
    // How many outputs there are.
    size_t output_count;
} PorciniSignature;

// An input of a run, or one of its outputs. The elements of either are only read.
typedef struct {
    // The model's name for it.
    const char *name;
    // Its elements.
    PorciniTensor tensor;
} PorciniNamedTensor;

// The results of a run. Porcini's own fields follow these, so never copy one.
typedef struct {
    // The outputs, in the graph's order.
    const PorciniNamedTensor *items;
    // How many there are.
    size_t count;
} PorciniOutputs;

// How a model is trained. A field that is zero has its default.
typedef struct {
    // "cross_entropy", the default, "binary_cross_entropy" or "mse".
    const char *loss;
    // "sgd", the default, "momentum", "adam" or "adamw".
    const char *optimizer;
    // The learning rate. The default is 0.001.
    double lr;
    // Patterns for the weights to train, such as "fc.*". The default is all of them.
    const char *const *train;
    // How many patterns there are.
    size_t train_count;
} PorciniTrainOptions;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Loads and compiles a model file, whose format is detected. `options` may be null.
PorciniStatus porcini_load(const char *path, const PorciniOptions *options, PorciniModel **result);

// Compiles a model from the contents of its file, which are copied. `options` may be null.
PorciniStatus porcini_load_bytes(const void *bytes, size_t size, const PorciniOptions *options, PorciniModel **result);

// Frees a model, which may be null. Its outputs and its trainers live on.
void porcini_model_free(PorciniModel *model);

// Says what a model takes and gives. The pointers last as long as the model.
PorciniStatus porcini_describe(const PorciniModel *model, PorciniSignature *result);

// Runs a model on named inputs, in any order. They are read in place, and element types are never converted.
PorciniStatus porcini_run(const PorciniModel *model,
                          const PorciniNamedTensor *inputs,
                          size_t input_count,
                          PorciniOutputs **result);

// Frees a run's outputs, which may be null.
void porcini_outputs_free(PorciniOutputs *outputs);

// The message of the last call that failed on this thread, or "". It lasts until the next one fails.
const char *porcini_last_error(void);

// The library's version, such as "1.2.3".
const char *porcini_version(void);

// Makes a trainer. The model itself never changes. `options` may be null.
PorciniStatus porcini_trainer_new(const PorciniModel *model,
                                  const PorciniTrainOptions *options,
                                  PorciniTrainer **result);

// Makes one update from a batch. `loss` may be null, or else is set to the batch's mean loss from before the update.
PorciniStatus porcini_trainer_step(const PorciniTrainer *trainer,
                                   const PorciniNamedTensor *inputs,
                                   size_t input_count,
                                   const PorciniTensor *labels,
                                   double *loss);

// Compiles a new model with the weights as they are now.
PorciniStatus porcini_trainer_model(const PorciniTrainer *trainer, PorciniModel **result);

// Writes a .porcini file, or ONNX if the name ends in .onnx, whole or not at all. A protected model stays protected.
PorciniStatus porcini_save(const PorciniModel *model, const char *path);

// Frees a trainer, which may be null.
void porcini_trainer_free(PorciniTrainer *trainer);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PORCINI_H */
