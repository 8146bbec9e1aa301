/* kilofit's serial protocol: frames from the host, and rows typed in a terminal.
 *
 * There is no line buffer. Each byte is processed in less than one byte time, and slow work is
 * deferred to the line ending, so the UART can be polled and a row can have any length.
 */
#include "serial_loop.h"

#include "float_bits.h"
#include "serial_glue.h"

#define PROTOCOL_VERSION 1
#define CRC_INITIAL UINT32_C(0xffffffff)
#define CRC_POLYNOMIAL UINT32_C(0xedb88320)
/* Write a string literal, which stays in flash on AVR. */
#define WRITE_LITERAL(text)                              \
    do {                                                 \
        static const char literal[] SERIAL_FLASH = text; \
        write_text(literal);                             \
    } while (0)

/* The most samples that one @b frame can push. They are buffered until its CRC is checked. */
#if !defined(SERIAL_PUSH) || SERIAL_N_FEATURES > 12
#define MAX_BATCH_SIZE 1
#elif defined(__AVR__)
#define MAX_BATCH_SIZE (12 / SERIAL_N_FEATURES)
#else
#define MAX_BATCH_SIZE (48 / SERIAL_N_FEATURES)
#endif

/* Values arrive as float32 bits, and are converted in place to the model's input type. */
static union {
    uint32_t bits[MAX_BATCH_SIZE * SERIAL_N_FEATURES];
    serial_input x[MAX_BATCH_SIZE * SERIAL_N_FEATURES];
} row;
/* The number of leading values of the row that arrived in valid frames. */
static uint16_t received_count;

/* The output of the last call to the model. */
static struct {
    int predicted;
    uint32_t ticks;
#ifdef SERIAL_PREDICT_FIXED
    union {
        float number;
        uint32_t bits;
    } value;
    int32_t fixed;
#else
    serial_result result;
    /* Set by compute_scores_crc(). */
    uint32_t scores_crc;
#endif
} output;

#ifdef SERIAL_PUSH
/* For a windowed model, each row is the next sample of a stream. A handshake restarts it. */
static serial_state stream;
static bool stream_initialized;
#define MODEL_ARGUMENT (&stream)
#define OUTPUT_IS_PENDING (output.predicted == SERIAL_PENDING)
#else
#define MODEL_ARGUMENT row.x
#define OUTPUT_IS_PENDING false
#endif

#ifdef SERIAL_LEARN
#include "serial_learning.h"
#define ENSURE_STATE_LOADED() ensure_state_loaded()
#define SET_INPUT_CURRENT(value) (is_input_current = (value))
#else
#define ENSURE_STATE_LOADED() ((void)0)
#define SET_INPUT_CURRENT(value) ((void)0)
#endif

/* The running CRC-32 of the frame or value being received, or of the reply being written. */
static uint32_t crc;

static void update_crc(uint8_t byte)
{
    crc ^= byte;
    for (uint8_t bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >> 1) ^ CRC_POLYNOMIAL : crc >> 1;
}

static void write_byte(uint8_t byte)
{
    update_crc(byte);
    port_write(byte);
}

/* text is in flash. */
static void write_text(const char *text)
{
    for (uint8_t byte; (byte = SERIAL_READ_BYTE(text)) != 0; text++) write_byte(byte);
}

static void write_hex(uint32_t number, uint8_t min_digits)
{
    for (uint8_t remaining = 8; remaining > 0; remaining--, number <<= 4) {
        uint8_t digit = (uint8_t)(number >> 28);
        if (digit == 0 && remaining > min_digits) continue;
        min_digits = remaining;
        write_byte((uint8_t)(digit + (digit < 10 ? '0' : 'a' - 10)));
    }
}

static void write_decimal(uint32_t number)
{
    uint32_t divisor = 1;
    while (divisor <= number / 10) divisor *= 10;
    for (; divisor > 0; divisor /= 10) write_byte((uint8_t)('0' + number / divisor % 10));
}

/* Convert the row's first value_count values to the input type. Return 0, or the 1-based position
 * of a value that it cannot represent. */
static uint16_t convert_inputs(uint16_t value_count)
{
#if SERIAL_INT16
    for (uint16_t i = 0; i < value_count; i++) {
        int16_t value;
        if (!convert_to_int16(row.bits[i], &value)) return (uint16_t)(i + 1);
        row.x[i] = value;
    }
#else
    (void)value_count;
#endif
    return 0;
}

/* Stop the timer and fill output. A regression model's value is computed before the timer stops.
 * Inlined, so that the duration includes no further call. */
__attribute__((always_inline)) static inline void collect_output(int predicted)
{
#ifdef SERIAL_PREDICT_FIXED
    output.predicted = predicted;
    if (!OUTPUT_IS_PENDING) output.value.number = SERIAL_PREDICT(MODEL_ARGUMENT);
    output.ticks = port_stop_timer();
    if (!OUTPUT_IS_PENDING) output.fixed = SERIAL_PREDICT_FIXED(MODEL_ARGUMENT);
#else
#if defined(SERIAL_LEARN) && defined(SERIAL_PUSH)
    /* The result of push or finish is that of the trained tables alone. */
    if (predicted != SERIAL_PENDING) predicted = SERIAL_PREDICT(&stream);
#endif
    output.ticks = port_stop_timer();
    output.predicted = predicted;
    if (OUTPUT_IS_PENDING) return;
    serial_result result = SERIAL_CLASSIFY(MODEL_ARGUMENT);
    /* Copy field by field, because compilers call memcpy for a structure assignment. */
    output.result.label = result.label;
    output.result.confidence = result.confidence;
    output.result.score = result.score;
#endif
}

#ifdef SERIAL_PUSH
static void initialize_stream(void)
{
    if (!stream_initialized) SERIAL_INIT(&stream);
    stream_initialized = true;
    ENSURE_STATE_LOADED();
}

static void push_sample(const serial_input *sample)
{
    initialize_stream();
    port_start_timer();
    collect_output(SERIAL_PUSH(&stream, sample));
}
#endif

#ifdef SERIAL_FINISH
static void finish_recording(void)
{
    initialize_stream();
    port_start_timer();
    collect_output(SERIAL_FINISH(&stream));
}
#endif

/* Run the model on row, and fill output. Return what convert_inputs() does. */
static uint16_t run_model(void)
{
    uint16_t invalid_position = convert_inputs(SERIAL_N_FEATURES);
    if (invalid_position != 0) return invalid_position;
#ifdef SERIAL_PUSH
    push_sample(row.x);
#elif defined(SERIAL_PREDICT_FIXED)
    port_start_timer();
    collect_output(0);
#else
    ENSURE_STATE_LOADED();
    port_start_timer();
    collect_output(SERIAL_PREDICT(row.x));
#endif
    return 0;
}

/* Set output.scores_crc for a classifier's last output. Overwrites crc. */
static void compute_scores_crc(void)
{
#ifndef SERIAL_PREDICT_FIXED
    uint8_t scores[SERIAL_N_CLASSES];
    if (OUTPUT_IS_PENDING) return;
    SERIAL_PREDICT_SCORES(MODEL_ARGUMENT, scores);
    const uint16_t class_count = (uint16_t)SERIAL_COUNT_CLASSES();
    crc = CRC_INITIAL;
    for (uint16_t i = 0; i < class_count; i++) update_crc(scores[i]);
    output.scores_crc = ~crc;
#endif
}

#include "serial_frames.h"
#include "serial_typed.h"

void serial_receive(uint8_t byte)
{
    static enum { BETWEEN_LINES, IN_FRAME, IN_TYPED_ROW, AFTER_OVERRUN } state;

    if (byte == '\r' || byte == '\n') {
        if (state == BETWEEN_LINES) return;
        if (state == IN_FRAME) end_frame();
        if (state == IN_TYPED_ROW) end_typed_row();
        if (state == AFTER_OVERRUN) {
            WRITE_LITERAL("error: bytes were lost; send one line at a time");
        }
        WRITE_LITERAL("\r\n");
        state = BETWEEN_LINES;
    } else if (byte == SERIAL_LOST) {
        state = AFTER_OVERRUN;
    } else if (state == IN_FRAME) {
        receive_frame_byte(byte);
    } else if (state == IN_TYPED_ROW) {
        receive_typed_byte(byte);
    } else if (state == BETWEEN_LINES && byte == '@') {
        state = IN_FRAME;
        start_frame();
    } else if (state == BETWEEN_LINES && byte != ' ') {
        state = IN_TYPED_ROW;
        start_typed_row();
        receive_typed_byte(byte);
    }
}
