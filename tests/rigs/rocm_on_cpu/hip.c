/* HIP on the host's memory: all that onnxruntime's MIGraphX provider and dlm call. Every call is synchronous. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, NO_DEVICE = 100 };
enum { PROPERTIES_BYTES = 1472, ARCHITECTURE_OFFSET = 1160 };

#define SUCCEEDS(name) int name() { return SUCCESS; }
SUCCEEDS(hipDeviceSynchronize)
SUCCEEDS(hipEventDestroy)
SUCCEEDS(hipEventRecord)
SUCCEEDS(hipEventSynchronize)
SUCCEEDS(hipGetLastError)
SUCCEEDS(hipSetDevice)
SUCCEEDS(hipStreamDestroy)
SUCCEEDS(hipStreamQuery)
SUCCEEDS(hipStreamSynchronize)
SUCCEEDS(hipStreamWaitEvent)

static char handle;
int hipEventCreateWithFlags(void **event) { *event = &handle; return SUCCESS; }
int hipStreamCreateWithFlags(void **stream) { *stream = &handle; return SUCCESS; }
int hipGetDevice(int *device) { *device = 0; return SUCCESS; }
int hipGetDeviceCount(int *count) { *count = 1; return SUCCESS; }
int hipLaunchHostFunc(void *stream, void (*function)(void *), void *data) { function(data); return SUCCESS; }

const char *hipGetErrorString(int status) {
    return status == OUT_OF_MEMORY ? "out of memory" : status == NO_DEVICE ? "no ROCm-capable device is detected" : "?";
}

/* In the stand-in image it needs device nodes, as ROCm does, and says which it was given. */
int hipGetDevicePropertiesR0600(char *properties) {
    glob_t nodes;
    if (getenv("STAND_IN_NEEDS_DEVICES")) {
        if (access("/dev/kfd", R_OK | W_OK) || glob("/dev/dri/renderD*", 0, NULL, &nodes)) return NO_DEVICE;
        for (size_t index = 0; index < nodes.gl_pathc; index++) fprintf(stderr, "HIP sees %s\n", nodes.gl_pathv[index]);
        globfree(&nodes);
    }
    memset(properties, 0, PROPERTIES_BYTES);
    strcpy(properties + ARCHITECTURE_OFFSET, "gfx942");
    return SUCCESS;
}

int hipMalloc(void **memory, size_t size) { return posix_memalign(memory, 256, size + 1) ? OUT_OF_MEMORY : SUCCESS; }
int hipHostMalloc(void **memory, size_t size) { return hipMalloc(memory, size); }
int hipFree(void *memory) { free(memory); return SUCCESS; }
int hipHostFree(void *memory) { return hipFree(memory); }

#define COPIES(name) int name(void *to, const void *from, size_t size) { memmove(to, from, size); return SUCCESS; }
COPIES(hipMemcpy)
COPIES(hipMemcpyAsync)
COPIES(hipMemcpyWithStream)
