/* A fake libnvidia-ml.so.1 and libcuda.so.1. Each reading is a file, DIRECTORY/CARD/FIELD, read at
 * every call. A missing file is "not supported", and "error N" fails with NVML's code N.
 * Graphics processes have only the older entry point, and MPS has none, as on an old driver. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6 };
enum { INSUFFICIENT_SIZE = 7, TIMEOUT = 10, RECOVERY_FIELD = 230 };
enum { TEXT_SIZE = 4096, MOST_PROCESSES = 32, MOST_CARDS = 32, XID_EVENT = 8 };
enum { SM_CLOCK = 1, MEMORY_CLOCK = 2, DRAM_METRIC = 10, NVLINK_CAPABILITY = 2 };
static const double COUNTER_STEP_S = 0.05;

typedef unsigned long long wide;
typedef struct { char legacy_id[16]; unsigned domain, bus, device, id, subsystem; } Pci;
typedef struct { unsigned pid; wide memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { Process process; wide protected_memory; } LongProcess;
typedef struct { unsigned id, scope; wide stamp, latency; int type, code; wide value; } Field;
typedef struct { unsigned pid; wide stamp; unsigned sm, memory, encoder, decoder; } Usage;
typedef struct { void *card; wide type, data; unsigned gpu_instance, compute_instance; } Event;
typedef struct { char cluster[16]; int status; unsigned clique; char state; } Fabric;
typedef struct { unsigned version; Fabric fabric; } VersionedFabric;
typedef struct { unsigned pid; long long memory; int usage; } Row;
typedef struct { void *card; double time_s; } GpmSample;
typedef struct { unsigned id; int code; double value; char *names[3]; } GpmMetric;
typedef struct { unsigned version, count; GpmSample *first, *second; GpmMetric metrics[]; } GpmRequest;

static int read_field(void *card, const char *field, char *text) {
    char path[TEXT_SIZE];
    int code;
    snprintf(path, sizeof path, "%s/%d/%s", DIRECTORY, (int)(intptr_t)card - 1, field);
    FILE *file = fopen(path, "r");
    if (!file) return NOT_SUPPORTED;
    text[fread(text, 1, TEXT_SIZE - 1, file)] = 0;
    fclose(file);
    return sscanf(text, "error %d", &code) == 1 ? code : OK;
}

static int read_text(void *card, const char *field, char *out, unsigned size) {
    char text[TEXT_SIZE];
    int code = read_field(card, field, text);
    if (code == OK) snprintf(out, size, "%s", text);
    return code;
}

static int read_number(void *card, const char *field, unsigned *out) {
    char text[TEXT_SIZE];
    int code = read_field(card, field, text);
    if (code == OK) *out = strtoul(text, NULL, 10);
    return code;
}

static unsigned read_rows(void *card, const char *field, Row *rows) {
    char text[TEXT_SIZE], *rest = text;
    unsigned count = 0;
    int used;
    if (read_field(card, field, text) != OK) return 0;
    for (Row *row = rows; count < MOST_PROCESSES; row++, count++, rest += used)
        if (sscanf(rest, "%u %lld %d%n", &row->pid, &row->memory, &row->usage, &used) != 3) break;
    return count;
}

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static int list_processes(void *card, const char *field, unsigned *count, Process *out) {
    Row rows[MOST_PROCESSES];
    unsigned room = *count;
    *count = read_rows(card, field, rows);
    if (*count > room) return INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < *count; index++)
        out[index] = (Process){rows[index].pid, (wide)rows[index].memory, 0, 0};
    return OK;
}

int nvmlInitWithFlags(unsigned flags) {
    return getenv("FAKE_NVML_INIT_ERROR") ? atoi(getenv("FAKE_NVML_INIT_ERROR")) : OK;
}
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return !snprintf(out, size, "570.1"); }
int nvmlSystemGetCudaDriverVersion(int *out) { return !(*out = 12080); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "Fake error"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    char text[TEXT_SIZE];
    for (*count = 0; read_field((void *)(intptr_t)(*count + 1), "handle", text) != NOT_SUPPORTED;)
        ++*count;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **card) {
    char text[TEXT_SIZE];
    *card = (void *)(intptr_t)(index + 1);
    return read_field(*card, "handle", text);
}

/* CUDA gives the "cuda" field of the first card that CUDA_VISIBLE_DEVICES names by its UUID. */
int cuInit(unsigned flags) {
    char text[TEXT_SIZE], *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (intptr_t card = 1; card < MOST_CARDS; card++)
        if (read_field((void *)card, "uuid", text) == OK && visible && strstr(visible, text))
            return read_field((void *)card, "cuda", text);
    return 100;
}

/* The field "fabric" is "state status". Only the older call has it, unless there is "fabric_v2". */
int nvmlDeviceGetGpuFabricInfo(void *card, Fabric *out) {
    char text[TEXT_SIZE];
    int code = read_field(card, "fabric", text);
    if (code == OK) sscanf(text, "%hhd %d", &out->state, &out->status);
    return code;
}

int nvmlDeviceGetGpuFabricInfoV(void *card, VersionedFabric *out) {
    char text[TEXT_SIZE];
    int code = read_field(card, "fabric_v2", text);
    if (code == OK) sscanf(text, "%hhd %d", &out->fabric.state, &out->fabric.status);
    return out->version == 0x02000024 ? code : INVALID_ARGUMENT;
}

/* NVLink joins the cards whose field "nvlink" is the same number. */
int nvmlDeviceGetP2PStatus(void *card, void *peer, unsigned capability, unsigned *status) {
    unsigned own = 0, other = 0;
    int is_linked = !read_number(card, "nvlink", &own) && !read_number(peer, "nvlink", &other);
    *status = capability != NVLINK_CAPABILITY || (is_linked && own == other) ? 0 : 5;
    return OK;
}

/* The field "capability" is, for example, 70 for 7.0. */
int nvmlDeviceGetCudaComputeCapability(void *card, int *major, int *minor) {
    unsigned capability = 0;
    int code = read_number(card, "capability", &capability);
    *major = capability / 10;
    *minor = capability % 10;
    return code;
}

#define TEXT(function, field) \
    int function(void *card, char *out, unsigned size) { return read_text(card, field, out, size); }
#define NUMBER(function, field) \
    int function(void *card, unsigned *out) { return read_number(card, field, out); }

TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetName, "name")
NUMBER(nvmlDeviceGetMinorNumber, "minor")
NUMBER(nvmlDeviceGetComputeMode, "compute_mode")
NUMBER(nvmlDeviceGetPowerUsage, "power_mw")
NUMBER(nvmlDeviceGetEnforcedPowerLimit, "limit_mw")
NUMBER(nvmlDeviceGetPowerManagementLimit, "limit_mw")
NUMBER(nvmlDeviceGetPowerManagementDefaultLimit, "default_limit_mw")
NUMBER(nvmlDeviceGetMemoryBusWidth, "bus_bits")
NUMBER(nvmlDeviceGetRetiredPagesPendingStatus, "retirement_pending")

int nvmlDeviceGetUtilizationRates(void *card, unsigned *gpu_and_memory) {
    read_number(card, "memory_utilization", gpu_and_memory + 1);
    return read_number(card, "utilization", gpu_and_memory);
}

int nvmlDeviceGetClockInfo(void *card, unsigned domain, unsigned *out) {
    if (domain != SM_CLOCK && domain != MEMORY_CLOCK) return NOT_SUPPORTED;
    return read_number(card, domain == SM_CLOCK ? "sm_mhz" : "memory_mhz", out);
}

int nvmlDeviceGetMaxClockInfo(void *card, unsigned domain, unsigned *out) {
    if (domain != SM_CLOCK && domain != MEMORY_CLOCK) return NOT_SUPPORTED;
    return read_number(card, domain == SM_CLOCK ? "max_sm_mhz" : "max_memory_mhz", out);
}

#define BITS(function, field) \
    int function(void *card, wide *out) { \
        unsigned bits = 0; \
        int code = read_number(card, field, &bits); \
        *out = bits; \
        return code; \
    }

BITS(nvmlDeviceGetCurrentClocksEventReasons, "clock_events")
BITS(nvmlDeviceGetCurrentClocksThrottleReasons, "throttles")

/* A card with the field "gpm" has GPM, and an error in it fails each sample. "dram_percent" is the
 * metric. As on a real card, samples less than 0.1 s apart give none. */
int nvmlGpmQueryDeviceSupport(void *card, unsigned *version_and_support) {
    char text[TEXT_SIZE];
    version_and_support[1] = read_field(card, "gpm", text) != NOT_SUPPORTED;
    return version_and_support[0] == 1 ? OK : INVALID_ARGUMENT;
}

int nvmlGpmSampleAlloc(GpmSample **sample) {
    *sample = calloc(1, sizeof **sample);
    return OK;
}

int nvmlGpmSampleGet(void *card, GpmSample *sample) {
    char text[TEXT_SIZE];
    int code = read_field(card, "gpm", text);
    if (code == OK) *sample = (GpmSample){card, now_s()};
    return code;
}

int nvmlGpmMetricsGet(GpmRequest *request) {
    char text[TEXT_SIZE];
    GpmSample *first = request->first, *second = request->second;
    if (request->version != 1 || !first->card || first->card != second->card) return INVALID_ARGUMENT;
    for (GpmMetric *metric = request->metrics; metric < request->metrics + request->count; metric++) {
        int is_known = metric->id == DRAM_METRIC && second->time_s - first->time_s > 0.1;
        metric->code = is_known ? read_field(first->card, "dram_percent", text) : NOT_SUPPORTED;
        metric->value = metric->code == OK ? strtod(text, NULL) : 0;
    }
    return OK;
}

/* The field "ecc" counts the uncorrected errors since the driver loaded. Any other count is high. */
int nvmlDeviceGetTotalEccErrors(void *card, unsigned error_type, unsigned counter_type, wide *out) {
    unsigned count = 0;
    int code = read_number(card, "ecc", &count);
    *out = error_type == 1 && counter_type == 0 ? count : 1000;
    return code;
}

/* The field is "corrected uncorrected pending failed". */
int nvmlDeviceGetRemappedRows(void *card, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
    char text[TEXT_SIZE];
    int code = read_field(card, "remapped", text);
    if (code == OK) sscanf(text, "%u %u %u %u", corrected, uncorrected, pending, failed);
    return code;
}

/* Each field has a return code of its own. */
int nvmlDeviceGetFieldValues(void *card, int count, Field *fields) {
    for (Field *field = fields; field < fields + count; field++) {
        unsigned value = 1;
        int is_known = field->id == RECOVERY_FIELD;
        field->code = is_known ? read_number(card, "recovery", &value) : NOT_SUPPORTED;
        field->value = value;
    }
    return OK;
}

/* The field "xids" is a growing list. A listener gets those that are added after it registered.
 * An error in it fails every wait on that card's set. They are about the card "xid_subject", if
 * that is given. */
static void *set_of[MOST_CARDS];
static size_t xids_read[MOST_CARDS];

int nvmlEventSetCreate(void **set) {
    *set = malloc(1);
    return OK;
}

int nvmlEventSetFree(void *set) {
    free(set);
    return OK;
}

int nvmlDeviceRegisterEvents(void *card, wide types, void *set) {
    char text[TEXT_SIZE];
    int code = read_field(card, "xids", text);
    if (code == OK && types & XID_EVENT) {
        set_of[(intptr_t)card] = set;
        xids_read[(intptr_t)card] = strlen(text);
    }
    return code;
}

int nvmlEventSetWait_v2(void *set, Event *out, unsigned timeout_ms) {
    char text[TEXT_SIZE];
    for (intptr_t card = 1; card < MOST_CARDS; card++) {
        int used, code;
        wide xid;
        if (set_of[card] != set) continue;
        if ((code = read_field((void *)card, "xids", text)) != OK) return code;
        if (sscanf(text + xids_read[card], "%llu%n", &xid, &used) != 1) continue;
        xids_read[card] += used;
        unsigned subject = card - 1;
        read_number((void *)card, "xid_subject", &subject);
        *out = (Event){(void *)(intptr_t)(subject + 1), XID_EVENT, xid, -1, -1};
        return OK;
    }
    return TIMEOUT;
}

int nvmlDeviceGetPowerManagementLimitConstraints(void *card, unsigned *least, unsigned *most) {
    int code = read_number(card, "min_limit_mw", least);
    return code == OK ? read_number(card, "max_limit_mw", most) : code;
}

/* The field "setter" holds an error, "deaf" for a call that succeeds to no effect, or nothing. */
int nvmlDeviceSetPowerManagementLimit(void *card, unsigned limit_mw) {
    char setter[TEXT_SIZE], draft[TEXT_SIZE], path[TEXT_SIZE];
    unsigned least, most;
    int code = read_field(card, "setter", setter), index = (int)(intptr_t)card - 1;
    if (code == OK) code = nvmlDeviceGetPowerManagementLimitConstraints(card, &least, &most);
    if (code != OK || strcmp(setter, "deaf") == 0) return code;
    if (limit_mw < least || limit_mw > most) return INVALID_ARGUMENT;
    snprintf(draft, sizeof draft, "%s/%d/limit_draft", DIRECTORY, index);
    snprintf(path, sizeof path, "%s/%d/limit_mw", DIRECTORY, index);
    FILE *file = fopen(draft, "w");
    if (!file) return NOT_SUPPORTED;
    fprintf(file, "%u", limit_mw);
    fclose(file);
    return rename(draft, path) == 0 ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetPciInfo_v3(void *card, Pci *pci) { return read_number(card, "bus", &pci->bus); }

/* The field "cores" is a mask of the first 32. */
int nvmlDeviceGetCpuAffinity(void *card, unsigned words, unsigned *mask) {
    return read_number(card, "cores", mask);
}

int nvmlDeviceGetTemperature(void *card, unsigned sensor, unsigned *out) {
    return read_number(card, "temperature_c", out);
}

int nvmlDeviceGetMigMode(void *card, unsigned *current, unsigned *pending) {
    return read_number(card, "mig", current);
}

int nvmlDeviceGetMemoryInfo(void *card, wide *total_free_used) {
    unsigned total_mib = 0;
    int code = read_number(card, "memory_mib", &total_mib);
    Row rows[2 * MOST_PROCESSES];
    wide used = 0;
    unsigned listed = read_rows(card, "compute", rows);
    for (unsigned index = listed + read_rows(card, "graphics", rows + listed); index-- > 0;)
        used += rows[index].memory > 0 ? rows[index].memory : 0;
    total_free_used[0] = (wide)total_mib << 20;
    total_free_used[1] = total_free_used[0] - used;
    total_free_used[2] = used;
    return code;
}

/* The field is "millijoules at_seconds milliwatts". Like a real counter, it moves in steps. */
int nvmlDeviceGetTotalEnergyConsumption(void *card, wide *energy_mj) {
    char text[TEXT_SIZE];
    double base_mj, since_s, power_mw;
    int code = read_field(card, "counter", text);
    if (code == OK && sscanf(text, "%lf %lf %lf", &base_mj, &since_s, &power_mw) == 3) {
        wide steps = (now_s() - since_s) / COUNTER_STEP_S;
        *energy_mj = base_mj + power_mw * steps * COUNTER_STEP_S;
    }
    return code;
}

int nvmlDeviceGetComputeRunningProcesses_v2(void *card, unsigned *count, Process *out) {
    return list_processes(card, "compute", count, out);
}

/* With the field "long_entries", it is that of the first drivers of the 535 series. */
int nvmlDeviceGetComputeRunningProcesses_v3(void *card, unsigned *count, Process *out) {
    unsigned has_long_entries = 0;
    int code = list_processes(card, "compute", count, out);
    read_number(card, "long_entries", &has_long_entries);
    for (unsigned index = code == OK && has_long_entries ? *count : 0; index-- > 0;) {
        LongProcess entry = {out[index], 0};
        memcpy((LongProcess *)out + index, &entry, sizeof entry);
    }
    return code;
}

int nvmlDeviceGetGraphicsRunningProcesses_v2(void *card, unsigned *count, Process *out) {
    return list_processes(card, "graphics", count, out);
}

int nvmlDeviceGetProcessUtilization(void *card, Usage *out, unsigned *count, wide since_us) {
    Row rows[2 * MOST_PROCESSES];
    unsigned listed = read_rows(card, "compute", rows), busy = 0;
    listed += read_rows(card, "graphics", rows + listed);
    if (!out) {
        *count = MOST_PROCESSES;
        return INSUFFICIENT_SIZE;
    }
    for (unsigned index = 0; index < listed; index++)
        if (rows[index].usage > 0)
            out[busy++] = (Usage){rows[index].pid, now_s() * 1e6, rows[index].usage, 0, 0, 0};
    *count = busy;
    return busy ? OK : NOT_FOUND;
}
