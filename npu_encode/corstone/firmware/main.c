/* Runs the job's NPU operator on each of its inputs, and reports counters and results. */
#include "job.h"
#include "npu.h"
#include "pmu.h"
#include "report.h"
#include "timing_adapter.h"

enum { EVENTS = 5, LINE_BYTES = 192 };

static const enum pmu_event events[EVENTS] = {
    PMU_ACTIVE, PMU_AXI0_READ_BEAT, PMU_AXI0_WRITE_BEAT, PMU_AXI1_READ_BEAT, PMU_AXI1_WRITE_BEAT,
};

static uint32_t smaller(uint32_t one, uint32_t other)
{
    return one < other ? one : other;
}

static uint32_t image_of(const struct region *region, uint32_t run)
{
    return region->image + run * job.run_stride_bytes;
}

static void load(const struct region *region, uint32_t run)
{
    const uint32_t *image = (const uint32_t *)image_of(region, run);
    for (uint32_t word = 0; word < region->image_bytes / 4; word++)
        ((uint32_t *)region->base)[word] = image[word];
}

static void load_regions(uint32_t run)
{
    for (const struct region *region = job.regions; region < job.regions + REGIONS; region++)
        load(region, run);
}

static bool can_write_to_axi1(void)
{
    for (const struct region *region = job.regions; region < job.regions + REGIONS; region++)
        if (region->image_bytes && region->port == 1)
            return true;
    return false;
}

/* Ethos-U55 and U65 have one counter too few. Where the last event can happen, the run is repeated for it. */
static void run_and_count(uint32_t run)
{
    uint32_t wanted = can_write_to_axi1() ? EVENTS : EVENTS - 1, values[EVENTS];
    for (uint32_t first = 0; first < wanted; first += PMU_COUNTERS) {
        uint32_t count = smaller(wanted - first, PMU_COUNTERS);
        load_regions(run);
        npu_prepare(&job);
        pmu_start(events + first, count);
        npu_execute();
        pmu_read(values + first, count);
    }
    report_begin("run");
    for (uint32_t event = 0; event < EVENTS; event++)
        report_number(event < wanted ? values[event] : 0);
    report_end();
}

static bool differ(const uint8_t *one, const uint8_t *other, uint32_t count)
{
    while (count--)
        if (one[count] != other[count])
            return true;
    return false;
}

/* The host has what did not change, such as a tensor that only waits for a later operator. */
static void report_changes(const struct span *span, uint32_t run)
{
    const struct region *region = &job.regions[span->region];
    const uint8_t *now = (const uint8_t *)region->base, *before = (const uint8_t *)image_of(region, run);
    for (uint32_t at = span->offset, end = at + span->bytes; at < end; at += LINE_BYTES) {
        uint32_t count = smaller(end - at, LINE_BYTES);
        if (differ(now + at, before + at, count)) {
            report_begin("data");
            report_number(span->region);
            report_number(at);
            report_bytes(now + at, count);
            report_end();
        }
    }
}

int main(void)
{
    report_begin("start");
    report_end();
    npu_check_identity(job.config);
    for (uint32_t port = 0; port < PORTS; port++)
        if (!timing_adapter_set(port, job.adapters[port])) {
            report_begin("unset-adapter");
            report_number(port);
            report_end();
        }
    load(&job.preloaded, 0);
    for (uint32_t run = 0; run < job.runs; run++) {
        run_and_count(run);
        for (uint32_t result = 0; result < job.result_count; result++)
            report_changes(&job.results[result], run);
    }
    report_finish();
    return 0;
}
