/* The part of serial_loop.c that parses the host's frames and writes their replies. */

#define NO_REQUEST 0
enum { FIELD_KIND = -1, FIELD_SEQUENCE, FIELD_FIRST_INDEX, FIELD_VALUE };
/* The most fields after SEQ in a frame of a learnable model. */
#define MAX_ARGUMENTS 6

/* Parser state of the current frame. */
static struct {
    uint8_t kind, sequence;
    /* The hexadecimal number being parsed, and the FIELD_ constant that it belongs to. */
    uint32_t number;
    uint8_t digit_count;
    int8_t field;
    uint16_t next_index;
    /* Whether the frame's values leave no gap after those already received. */
    bool contiguous;
    bool in_crc, corrupt;
#ifdef SERIAL_LEARN
    /* next_index counts them. */
    uint32_t arguments[MAX_ARGUMENTS];
#endif
} frame;

static bool handshake_done;
/* If output belongs to the last valid frame, that frame's kind and sequence number, so that a
 * resent frame does not run the model again. Otherwise cached_request is NO_REQUEST. */
static uint8_t cached_request, cached_sequence;

#ifdef SERIAL_PUSH
#define IS_BATCH_FRAME (frame.kind == 'b')
/* The pushes of the last @b frame. */
static struct {
    uint8_t sample_count;
    uint32_t total_ticks, max_ticks;
} batch;
#else
#define IS_BATCH_FRAME false
#endif

#ifdef SERIAL_LEARN
#define IS_LEARNING_FRAME \
    (frame.kind == 'q' || frame.kind == 'l' || frame.kind == 'g' || frame.kind == 'w')
#endif

static void start_frame(void)
{
    crc = CRC_INITIAL;
    frame.number = frame.kind = frame.digit_count = 0;
    frame.field = FIELD_KIND;
    frame.in_crc = frame.corrupt = false;
}

static void store_value(void)
{
#ifndef SERIAL_PUSH
    SET_INPUT_CURRENT(false);
#endif
    row.bits[frame.next_index++] = frame.number << 4 * (8 - frame.digit_count);
}

static void end_field(void)
{
    if (frame.field < FIELD_SEQUENCE) {
        frame.corrupt |= frame.digit_count != 0;
    } else if (frame.digit_count == 0) {
        frame.corrupt = true;
    } else if (frame.field == FIELD_SEQUENCE) {
        frame.sequence = (uint8_t)frame.number;
        if (IS_BATCH_FRAME) {
            /* It has no FIRST field, and overwrites any partial row. */
            frame.field = FIELD_FIRST_INDEX;
            frame.next_index = received_count = 0;
        }
#ifdef SERIAL_LEARN
        frame.next_index = 0;
    } else if (IS_LEARNING_FRAME) {
        if (frame.next_index < MAX_ARGUMENTS) frame.arguments[frame.next_index++] = frame.number;
        else frame.corrupt = true;
#endif
    } else if (IS_BATCH_FRAME) {
        if (frame.next_index < MAX_BATCH_SIZE * SERIAL_N_FEATURES) store_value();
    } else if (frame.field == FIELD_FIRST_INDEX) {
        frame.contiguous = frame.number <= received_count;
        /* Overwritten values no longer count as received, even if this frame fails its CRC. */
        if (frame.contiguous) frame.next_index = received_count = (uint16_t)frame.number;
    } else if (frame.contiguous && frame.next_index < SERIAL_N_FEATURES) {
        store_value();
    } else {
        frame.corrupt |= frame.contiguous;
    }
    if (frame.field < FIELD_VALUE) frame.field++;
    frame.number = frame.digit_count = 0;
}

static void receive_frame_byte(uint8_t byte)
{
    if (!frame.in_crc && byte != '*') update_crc(byte);
    if (frame.kind == 0) {
        frame.kind = byte;
    } else if (!frame.in_crc && (byte == ' ' || byte == '*')) {
        end_field();
        frame.in_crc = byte == '*';
    } else if (frame.digit_count < 8 &&
               ((byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'f'))) {
        frame.number = frame.number << 4 | (uint8_t)(byte - (byte <= '9' ? '0' : 'a' - 10));
        frame.digit_count++;
    } else {
        frame.corrupt = true;
    }
}

static void write_field(uint32_t number)
{
    write_byte(' ');
    write_hex(number, 1);
}

static void start_reply(uint8_t kind)
{
    write_byte('@');
    crc = CRC_INITIAL;
    write_byte(kind);
    write_field(frame.sequence);
}

#ifdef SERIAL_PUSH
/* Push the row's complete samples, up to the first that completes a window. Return false, with
 * none pushed, if the input type cannot represent a value. */
static bool push_batch(void)
{
    if (convert_inputs(frame.next_index) != 0) return false;
    batch.total_ticks = batch.max_ticks = batch.sample_count = 0;
    output.predicted = SERIAL_PENDING;
    while (OUTPUT_IS_PENDING && batch.sample_count < frame.next_index / SERIAL_N_FEATURES) {
        push_sample(row.x + batch.sample_count++ * SERIAL_N_FEATURES);
        batch.total_ticks += output.ticks;
        if (output.ticks > batch.max_ticks) batch.max_ticks = output.ticks;
    }
    return true;
}
#endif

/* Call the model as the frame requests. Return false if the input type cannot represent a value. */
static bool run_request(void)
{
#ifdef SERIAL_PUSH
    if (IS_BATCH_FRAME) return push_batch();
#endif
#ifdef SERIAL_FINISH
    if (frame.kind == 'f') finish_recording();
#endif
    if (frame.kind != 'f' && run_model() != 0) return false;
    if (frame.kind != 'x') compute_scores_crc();
    return true;
}

/* Write the reply to cached_request, without its CRC. */
static void write_output(void)
{
#ifdef SERIAL_PUSH
    if (cached_request == 'b') {
        start_reply('B');
        write_field(batch.sample_count);
        write_field((uint32_t)output.predicted);
        write_field(batch.total_ticks);
        write_field(batch.max_ticks);
        return;
    }
#endif
    if (OUTPUT_IS_PENDING) {
        start_reply('P');
        write_field(output.ticks);
        return;
    }
#ifdef SERIAL_PREDICT_FIXED
    start_reply('V');
    write_field((uint32_t)output.predicted);
    write_field(output.value.bits);
    write_field((uint32_t)output.fixed);
    write_field(output.ticks);
#else
    start_reply(cached_request == 'x' ? 'A' : 'S');
    write_field((uint32_t)output.predicted);
    write_field(output.result.label);
    write_field(output.result.confidence);
    write_field((uint32_t)output.result.score);
    write_field(output.ticks);
    if (cached_request != 'x') write_field(output.scores_crc);
#endif
}

#ifdef SERIAL_LEARN
#include "serial_learning_frames.h"
#endif

/* Write the reply to a frame other than a hello, without its CRC. Return false, with nothing
 * written, if the frame is unknown or the input type cannot represent a value. */
static bool handle_request(void)
{
#ifdef SERIAL_LEARN
    if (IS_LEARNING_FRAME) return handle_learning_request();
#endif
    bool has_row = (frame.kind == 'x' || frame.kind == 's') && frame.field == FIELD_VALUE;
    bool is_known = has_row || (IS_BATCH_FRAME && frame.field == FIELD_VALUE);
#ifdef SERIAL_FINISH
    is_known |= frame.kind == 'f' && frame.field == FIELD_FIRST_INDEX;
#endif
    if (!is_known) return false;
    if (!handshake_done) {
        start_reply('R');
        return true;
    }
    if (cached_request == NO_REQUEST || frame.sequence != cached_sequence) {
        cached_request = NO_REQUEST;
        if (has_row && frame.contiguous) received_count = frame.next_index;
        if (has_row && received_count < SERIAL_N_FEATURES) {
            start_reply('M');
            write_field(received_count);
            return true;
        }
        received_count = 0;
        if (!run_request()) return false;
        SET_INPUT_CURRENT(!OUTPUT_IS_PENDING);
        cached_request = frame.kind;
        cached_sequence = frame.sequence;
    }
    write_output();
    return true;
}

static void end_frame(void)
{
    bool valid = frame.in_crc && !frame.corrupt && frame.digit_count == 8 && frame.number == ~crc;
    if (valid && frame.kind == 'h' && frame.field == FIELD_FIRST_INDEX) {
        handshake_done = true;
        cached_request = NO_REQUEST;
        received_count = 0;
        SET_INPUT_CURRENT(false);
        ENSURE_STATE_LOADED();
#ifdef SERIAL_PUSH
        stream_initialized = false;
#endif
        start_reply('H');
        write_field(PROTOCOL_VERSION);
        write_field(SERIAL_FINGERPRINT);
        write_field(SERIAL_N_FEATURES);
        write_field(port_ticks_per_microsecond() * UINT32_C(1000000));
    } else if (!(valid && handle_request())) {
        WRITE_LITERAL("error: damaged frame");
        return;
    }
    uint32_t reply_crc = ~crc;
    write_byte('*');
    write_hex(reply_crc, 8);
}
