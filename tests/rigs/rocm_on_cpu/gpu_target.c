/* Stands in front of the real libmigraphx_c. Its `gpu` target is the real `ref`, after the real pass simplify_qdq,
 * which only MIGraphX's GPU target applies (src/targets/gpu/target.cpp).
 *
 *   STAND_IN_COMPILE_ERROR=TEXT  compiling fails, as MIGraphX's does: the text on standard error, and a status
 *   STAND_IN_COMPILE_S=N         compiling takes N seconds longer
 *   STAND_IN_GAIN=X              every float32 output is multiplied by X: a wrong scale
 *   STAND_IN_PRINT=1             each program is printed as it is after that pass
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FLOAT_TYPE = 4, UNKNOWN_ERROR = 4 };

static void *real(const char *name) { return dlsym(dlopen("libmigraphx_c.so.3.0", RTLD_NOW), name); }
#define REAL(name) ((int (*)())real("migraphx_" #name))

static bool is_gpu;

int migraphx_target_create(void *target, const char *name) {
    is_gpu = !strcmp(name, "gpu");
    return REAL(target_create)(target, is_gpu ? "ref" : name);
}

int migraphx_program_compile(void *program, void *target, void *options) {
    if (getenv("STAND_IN_COMPILE_ERROR")) {
        fprintf(stderr, "%s: Error: /src/gpu/hip.cpp:1: compile: %s\n", __func__, getenv("STAND_IN_COMPILE_ERROR"));
        return UNKNOWN_ERROR;
    }
    if (getenv("STAND_IN_COMPILE_S")) sleep(atoi(getenv("STAND_IN_COMPILE_S")));
    if (is_gpu) {
        void *module;
        long pass = 0; /* it has no state */
        REAL(program_get_main_module)(&module, program);
        ((void (*)(void *, void *))real(SIMPLIFY_QDQ))(&pass, module);
    }
    if (getenv("STAND_IN_PRINT")) REAL(program_print)(program);
    return REAL(program_compile)(program, target, options);
}

static void scale(void *argument, float gain) {
    void *shape;
    float *values;
    int type;
    size_t bytes;
    REAL(argument_shape)(&shape, argument);
    REAL(shape_type)(&type, shape);
    REAL(shape_bytes)(&bytes, shape);
    REAL(argument_buffer)(&values, argument);
    for (size_t index = 0; type == FLOAT_TYPE && index < bytes / sizeof(float); index++) values[index] *= gain;
}

/* `ref` has no stream to run on. */
int migraphx_program_run_async(void **results, void *program, void *parameters) {
    size_t count = 0;
    int status = REAL(program_run)(results, program, parameters);
    if (!status && getenv("STAND_IN_GAIN")) REAL(arguments_size)(&count, *results);
    for (size_t index = 0; index < count; index++) {
        void *argument;
        REAL(arguments_get)(&argument, *results, index);
        scale(argument, atof(getenv("STAND_IN_GAIN")));
    }
    return status;
}
