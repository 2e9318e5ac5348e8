/* Runs each case on seeded inputs, and prints what came out. It needs no C library and no heap. */
#include "npu_kit.h"

enum { LINE_BYTES = 224, COPIES = 2, BYTE_BITS = 8 };

/* How many elements in a row are equal, in each inference. Pure noise gives most networks the same output each time. */
static const uint8_t run_lengths[NPU_KIT_INFERENCES] = {1, 5, 47, 251};
static const char *const status_names[] = {"ok", "wrong", "damaged", "failed", "unloaded", "skipped"};

struct line {
    void (*print)(const char *);
    char text[LINE_BYTES];
    uint32_t length;
};

/* CRC-32, as in zlib. */
static uint32_t checksum(uint32_t so_far, const uint8_t *bytes, uint32_t count)
{
    uint32_t crc = ~so_far;
    while (count--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < BYTE_BITS; bit++)
            crc = (crc >> 1) ^ (UINT32_C(0xEDB88320) & (0 - (crc & 1)));
    }
    return ~crc;
}

static void add_text(struct line *line, const char *text)
{
    while (*text && line->length < LINE_BYTES - 1)
        line->text[line->length++] = *text++;
    line->text[line->length] = 0;
}

static void add_number(struct line *line, uint32_t number)
{
    char digits[10];
    digits[0] = ' ';
    for (int place = 0; place < 8; place++)
        digits[1 + place] = "0123456789abcdef"[(number >> (28 - 4 * place)) & 15];
    digits[9] = 0;
    add_text(line, digits);
}

static void begin_line(struct line *line, const char *kind)
{
    line->length = 0;
    add_text(line, "@npu-kit " NPU_KIT_ID " ");
    add_text(line, kind);
}

/* Each line has a checksum and is sent twice, so that a noisy UART loses nothing. */
static void send_line(struct line *line)
{
    add_number(line, checksum(0, (const uint8_t *)line->text, line->length));
    add_text(line, ";\n");
    for (int copy = 0; copy < COPIES; copy++)
        line->print(line->text);
}

static uint32_t next_random(uint32_t *state)
{
    *state = *state * UINT32_C(1664525) + UINT32_C(1013904223);
    return *state >> 16;
}

static uint32_t next_element(const struct npu_kit_span *input, uint32_t *random)
{
    const uint32_t drawn = next_random(random);
    if (input->content == NPU_KIT_ZERO_OR_ONE)
        return drawn >> 15;
    if (input->content == NPU_KIT_FLOATS) /* a sign, an exponent for 1/16 to 1, and 13 bits of fraction */
        return ((drawn >> 15) << 31) | ((UINT32_C(123) << 23) + ((drawn & 0x7FFF) << 10));
    return drawn >> (16 - BYTE_BITS * input->element_bytes);
}

static void fill(uint8_t *place, const struct npu_kit_span *input, uint32_t run_length, uint32_t *random)
{
    uint32_t element = 0;
    for (uint32_t index = 0; index < input->bytes / input->element_bytes; index++) {
        if (index % run_length == 0)
            element = next_element(input, random);
        for (uint32_t byte = 0; byte < input->element_bytes; byte++)
            *place++ = byte < sizeof element ? (uint8_t)(element >> (BYTE_BITS * byte)) : 0;
    }
}

/* `cycles` are those of the last inference, and `digest` covers the outputs of all. */
static enum npu_kit_status run_inferences(const struct npu_kit_case *test, uint32_t *cycles, uint32_t *digest)
{
    enum npu_kit_status status = NPU_KIT_OK;
    uint32_t random = 1;
    for (uint32_t inference = 0; inference < NPU_KIT_INFERENCES; inference++) {
        uint32_t found = 0;
        for (uint32_t input = 0; input < test->input_count; input++)
            fill(npu_kit_input(input), &test->spans[input], run_lengths[inference], &random);
        if (npu_kit_invoke(cycles) != NPU_KIT_OK)
            return NPU_KIT_FAILED;
        for (uint32_t output = 0; output < test->output_count; output++)
            found = checksum(found, npu_kit_output(output), test->spans[test->input_count + output].bytes);
        *digest = *digest * 31 + found;
        if (found != test->checksums[inference])
            status = NPU_KIT_WRONG;
    }
    return status;
}

static enum npu_kit_status run_case(const struct npu_kit_case *test, uint8_t *arena, size_t arena_bytes,
                                    uint32_t *cycles, uint32_t *digest)
{
    enum npu_kit_status status;
    if (checksum(0, test->model, test->model_bytes) != test->model_checksum)
        return NPU_KIT_DAMAGED;
    status = npu_kit_load(test, arena, arena_bytes);
    if (status == NPU_KIT_OK)
        status = run_inferences(test, cycles, digest);
    npu_kit_unload();
    return status;
}

int npu_kit_run(void (*print)(const char *line), uint8_t *arena, size_t arena_bytes)
{
    struct line line;
    int failures = 0;
    line.print = print;
    begin_line(&line, "begin " NPU_KIT_BOARD);
    send_line(&line);
    for (uint32_t number = NPU_KIT_FIRST; number <= NPU_KIT_LAST; number++) {
        const struct npu_kit_case *test = &npu_kit_cases[number - NPU_KIT_FIRST];
        uint32_t cycles = 0, digest = 0;
        enum npu_kit_status status;
        begin_line(&line, "start ");
        add_text(&line, test->label);
        send_line(&line);
        status = run_case(test, arena, arena_bytes, &cycles, &digest);
        failures += status != NPU_KIT_OK && status != NPU_KIT_SKIPPED;
        begin_line(&line, "case ");
        add_text(&line, test->label);
        add_text(&line, " ");
        add_text(&line, status_names[status]);
        add_number(&line, cycles);
        add_number(&line, digest);
        send_line(&line);
    }
    begin_line(&line, "end");
    add_number(&line, NPU_KIT_FIRST);
    add_number(&line, NPU_KIT_LAST);
    send_line(&line);
    return failures;
}
