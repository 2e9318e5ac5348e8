#include "npu.h"

#include "registers.h"
#include "report.h"
#include "startup.h"

#define ID REGISTER(NPU_BASE + 0x00)
#define STATUS REGISTER(NPU_BASE + 0x04)
#define CMD REGISTER(NPU_BASE + 0x08)
#define RESET REGISTER(NPU_BASE + 0x0C)
#define QBASE REGISTER(NPU_BASE + 0x10)
#define QBASE_HIGH REGISTER(NPU_BASE + 0x14)
#define QREAD REGISTER(NPU_BASE + 0x18)
#define QCONFIG REGISTER(NPU_BASE + 0x1C)
#define QSIZE REGISTER(NPU_BASE + 0x20)
#define PROT REGISTER(NPU_BASE + 0x24)
#define CONFIG REGISTER(NPU_BASE + 0x28)
#define REGIONCFG REGISTER(NPU_BASE + 0x3C)
#define AXI_LIMIT(index) REGISTER(NPU_BASE + 0x40 + 4 * (index))
#define MEM_ATTR(index) AXI_LIMIT(index) /* on Ethos-U85, as are the next three */
#define POWER_CTRL REGISTER(NPU_BASE + 0x38)
#define AXI_SRAM REGISTER(NPU_BASE + 0x50)
#define AXI_EXT REGISTER(NPU_BASE + 0x54)
#define BASEP(region) REGISTER(NPU_BASE + 0x80 + 8 * (region))
#define BASEP_HIGH(region) REGISTER(NPU_BASE + 0x84 + 8 * (region))

enum {
    STATUS_RUNNING = 1 << 0,
    STATUS_IRQ = 1 << 1,
    STATUS_BUS_FAULT = 1 << 2,
    STATUS_RESETTING = 1 << 3,
    STATUS_PARSE_ERROR = 1 << 4,
    STATUS_END_REACHED = 1 << 5,
    STATUS_WEIGHT_FAULT = CORSTONE == 320 ? 0 : 1 << 7,
    STATUS_ECC_FAULT = 1 << 8,
    STATUS_BRANCH_FAULT = CORSTONE == 320 ? 1 << 9 : 0,
    STATUS_FAULTS =
        STATUS_BUS_FAULT | STATUS_PARSE_ERROR | STATUS_WEIGHT_FAULT | STATUS_ECC_FAULT | STATUS_BRANCH_FAULT,
};
enum { CMD_STAY_AWAKE = 0, CMD_START = 1 << 0, CMD_CLEAR_IRQ = 1 << 1 };
enum { PRIVILEGED_AND_SECURE = 1, SECURITY_BITS = 3 };
enum { ARCHITECTURE = CORSTONE == 320 ? 2 : 1, PRODUCT_U65 = 1, AXI_LIMITS = 4, RESET_POLLS = 100000 };

/* Product, stream version and MAC count, and on Ethos-U85 the numbers of ports. */
#define CONFIG_BITS_THAT_MUST_MATCH (CORSTONE == 320 ? 0xF00007FFu : 0xF00000FFu)

/* As many outstanding reads and writes as each product has. Bursts are of 64 bytes on U55 and of 128 on U65, as in
 * Arm's evaluation kit, so that cycles compare with its builds. The driver's own default is 64 on both. */
#define AXI_LIMIT_U55 0x0F1F0000u
#define AXI_LIMIT_U65 0x1F3F0001u

/* Each port has two AXI limits. Traffic is spread over them as Arm's driver does, so that cycles compare. */
static const uint8_t command_limit[PORTS] = {0, 2};
static const uint8_t region_limit[REGIONS][PORTS] = {{1, 3}, {0, 2}, {1, 2}, {1, 2}, {1, 2}, {1, 2}};

static const struct {
    uint32_t bit;
    const char *name;
} faults[] = {
    {STATUS_BUS_FAULT, "bus fault,"},
    {STATUS_PARSE_ERROR, "command parse error,"},
    {STATUS_WEIGHT_FAULT, "weight decoder fault,"},
    {STATUS_ECC_FAULT, "ECC fault,"},
    {STATUS_BRANCH_FAULT, "branch fault,"},
};

void npu_check_identity(uint32_t wanted_config)
{
    /* A board without an NPU reads as zeros, and polling it would never end. */
    if (ID == 0)
        report_failure("no NPU: nothing answers at", NPU_BASE);
    if (ID >> 28 != ARCHITECTURE)
        report_failure("wrong NPU: its architecture is unknown, with ID", ID);
    if ((CONFIG ^ wanted_config) & CONFIG_BITS_THAT_MUST_MATCH)
        report_failure("wrong NPU: the model was compiled for another than this one, with CONFIG", CONFIG);
}

static void reset(void)
{
    RESET = PRIVILEGED_AND_SECURE;
    for (uint32_t polls = 0; STATUS & STATUS_RESETTING; polls++)
        if (polls == RESET_POLLS)
            report_failure("NPU reset: it does not end, with STATUS", STATUS);
    if ((PROT & SECURITY_BITS) != PRIVILEGED_AND_SECURE)
        report_failure("NPU reset: it is not privileged and secure, with PROT", PROT);
}

static void set_up_ports(void)
{
    if (CORSTONE == 320) {
        /* As in Arm's evaluation kit: two kinds of memory for each port, and bursts of 256 bytes. */
        for (uint32_t index = 0; index < AXI_LIMITS; index++)
            MEM_ATTR(index) = index < 2 ? 0x20 : 0x24;
        AXI_SRAM = 0x00020F0B;
        AXI_EXT = 0x00021F3F;
        POWER_CTRL = 0;
        return;
    }
    for (uint32_t index = 0; index < AXI_LIMITS; index++)
        AXI_LIMIT(index) = CONFIG >> 28 == PRODUCT_U65 ? AXI_LIMIT_U65 : AXI_LIMIT_U55;
}

void npu_prepare(const struct job *work)
{
    reset();
    /* The NPU stays powered from a reset until the first write to CMD, and Arm's driver sets these in between. */
    set_up_ports();
    CMD = CMD_STAY_AWAKE;

    QBASE = work->commands;
    QBASE_HIGH = 0;
    QSIZE = work->command_bytes;
    QCONFIG = command_limit[work->regions[0].port];

    uint32_t limits = 0;
    for (uint32_t region = 0; region < REGIONS; region++) {
        BASEP(region) = work->regions[region].base;
        BASEP_HIGH(region) = 0;
        limits |= (uint32_t)region_limit[region][work->regions[region].port] << 2 * region;
    }
    REGIONCFG = limits;
}

static _Noreturn void report_fault(uint32_t status)
{
    report_begin("error NPU fault:");
    for (uint32_t index = 0; index < sizeof faults / sizeof *faults; index++)
        if (status & faults[index].bit)
            report_text(faults[index].name);
    if (!(status & STATUS_FAULTS))
        report_text("stop before the end of the commands,");
    report_text("with STATUS");
    report_number(status);
    report_text("and QREAD");
    report_number(QREAD);
    report_end();
    shut_down();
}

static bool has_stopped(uint32_t status)
{
    return status & STATUS_FAULTS || (!(status & STATUS_RUNNING) && status & (STATUS_IRQ | STATUS_END_REACHED));
}

void npu_execute(void)
{
    /* The CPU's caches are off, so barriers are all that it takes to share memory with the NPU. */
    __asm__ volatile("dsb" ::: "memory");
    CMD = CMD_START;
    while (!has_stopped(STATUS))
        continue;
    uint32_t status = STATUS;
    CMD = CMD_CLEAR_IRQ;
    __asm__ volatile("dsb" ::: "memory");
    if (status & STATUS_FAULTS || !(status & STATUS_END_REACHED))
        report_fault(status);
}
