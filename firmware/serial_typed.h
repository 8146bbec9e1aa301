/* The part of serial_loop.c that parses typed rows and writes their replies.
 *
 * Until the line ends, row.bits holds a number as its sign and digits, with its power of ten in
 * decimal_exponents, and any other text as its CRC.
 */

/* In decimal_exponents, marks a value that is stored as the CRC of its text. */
#define TEXT_MARKER INT8_MAX
static int8_t decimal_exponents[SERIAL_N_FEATURES];
static uint16_t typed_count;

/* The CRCs of "", "?", "na", "nan", "inf", "+inf" and "-inf". */
#define IS_MISSING_CRC(hash) \
    ((hash) == 0 || (hash) == 0x6464c2b0 || (hash) == 0x80120518 || (hash) == 0x6be42981)
#define IS_INFINITY_CRC(hash) ((hash) == 0xe7e8abf9 || (hash) == 0x4ede85c8)
#define IS_MINUS_INFINITY_CRC(hash) ((hash) == 0x6bb5da14)
/* The CRC of "end", the line that finishes a recording. */
#define END_CRC UINT32_C(0x00fc33b1)
#define IS_END_MARKER (typed_count == 0 && value.length == 3 && ~crc == END_CRC)

/* Parser state of the current value. */
static struct {
    enum { AT_START, IN_INTEGER, IN_FRACTION, AT_EXPONENT, IN_EXPONENT, NOT_NUMERIC } state;
    enum { UNQUOTED, IN_QUOTES, AFTER_QUOTE } quoting;
    uint32_t digits;
    int16_t power, exponent;
    uint8_t length;
    bool negative, exponent_negative, has_digit, rounded, space_pending;
} value;

#ifndef SERIAL_PREDICT_FIXED
static void write_class_name(uint16_t class_index)
{
#ifdef SERIAL_LEARN
    if (class_index >= SERIAL_N_TRAINED_CLASSES) {
        for (const char *text = SERIAL_GET_SPARE_NAME(&learned, class_index); *text; text++) {
            uint8_t byte = (uint8_t)*text;
            write_byte(byte < ' ' || byte == 127 ? '?' : byte);
        }
        return;
    }
#endif
    const char *text = serial_labels;
    for (; class_index > 0; text++) {
        if (SERIAL_READ_BYTE(text) == 0) class_index--;
    }
    write_text(text);
}
#endif

#ifdef SERIAL_LEARN
#include "serial_typed_label.h"
#endif

static void start_value(void)
{
    crc = CRC_INITIAL;
    value.state = AT_START;
    value.quoting = UNQUOTED;
    value.digits = value.length = 0;
    value.power = value.exponent = 0;
    value.negative = value.exponent_negative = false;
    value.has_digit = value.rounded = value.space_pending = false;
}

static void start_typed_row(void)
{
    received_count = typed_count = 0;
#ifdef SERIAL_LEARN
    is_input_current = false;
    clear_label_text();
#endif
    start_value();
}

static void append_digit(uint8_t digit)
{
    value.has_digit = true;
    if (value.state >= AT_EXPONENT) {
        value.state = IN_EXPONENT;
        if (value.exponent < 1000) value.exponent = (int16_t)(value.exponent * 10 + digit);
        return;
    }
    if (value.state == IN_FRACTION) value.power--;
    else value.state = IN_INTEGER;
    if (value.digits < 100000000) {
        value.digits = value.digits * 10 + digit;
    } else {
        value.power++;
        if (!value.rounded && digit >= 5) value.digits++;
        value.rounded = true;
    }
}

static void append_character(uint8_t byte)
{
#ifdef SERIAL_LEARN
    if (typed_count == label.index) append_label_byte(byte);
#endif
    if (byte >= 'A' && byte <= 'Z') byte += 'a' - 'A';
    update_crc(byte);
    if (value.length == UINT8_MAX) value.state = NOT_NUMERIC;
    else value.length++;

    bool is_sign = byte == '+' || byte == '-';
    if (value.state == NOT_NUMERIC) {
        return;
    } else if (byte >= '0' && byte <= '9') {
        append_digit((uint8_t)(byte - '0'));
    } else if (is_sign && value.state == AT_START) {
        value.negative = byte == '-';
        value.state = IN_INTEGER;
    } else if (is_sign && value.state == AT_EXPONENT) {
        value.exponent_negative = byte == '-';
        value.state = IN_EXPONENT;
    } else if (byte == '.' && value.state <= IN_INTEGER) {
        value.state = IN_FRACTION;
    } else if (byte == 'e' && value.state <= IN_FRACTION && value.has_digit) {
        value.has_digit = false;
        value.state = AT_EXPONENT;
    } else {
        value.state = NOT_NUMERIC;
    }
}

static void end_value(void)
{
    uint16_t i = typed_count;
#ifdef SERIAL_LEARN
    if (i == label.index) label.crc = ~crc;
#ifdef SERIAL_FINISH
    if (IS_END_MARKER) {
        label.index = 1;
        label.follows_end = true;
    }
#endif
#endif
    if (i < SERIAL_N_FEATURES) {
        if (SERIAL_COUNT_CATEGORIES(i) == 0 && value.state != NOT_NUMERIC && value.has_digit) {
            int power = value.power + (value.exponent_negative ? -value.exponent : value.exponent);
            decimal_exponents[i] = (int8_t)(power < -99 ? -99 : power > 99 ? 99 : power);
            row.bits[i] = value.digits | (value.negative ? FLOAT_SIGN : 0);
        } else {
            decimal_exponents[i] = TEXT_MARKER;
            row.bits[i] = ~crc;
        }
    }
    if (typed_count < UINT16_MAX) typed_count++;
    start_value();
}

static void receive_typed_byte(uint8_t byte)
{
    if (byte == '"' && value.quoting == IN_QUOTES) {
        value.quoting = AFTER_QUOTE;
        return;
    }
    if (byte == '"' && value.quoting == UNQUOTED && value.length == 0) {
        value.quoting = IN_QUOTES;
        return;
    }
    if (value.quoting == AFTER_QUOTE) value.quoting = byte == '"' ? IN_QUOTES : UNQUOTED;

    if (value.quoting == UNQUOTED && (byte == ',' || byte == '\t')) {
        end_value();
    } else if (byte == ' ' || byte == '\t') {
        value.space_pending = value.length > 0;
    } else {
        if (value.space_pending) append_character(' ');
        value.space_pending = false;
        append_character(byte);
    }
}

/* Convert row.bits[i] to float32 bits. Return false if the value is invalid for feature i.
 * first_category is the index of the feature's first entry in serial_category_crcs. */
static bool convert_value(uint16_t i, uint32_t first_category)
{
    uint32_t token = row.bits[i];
    uint8_t category_count = SERIAL_COUNT_CATEGORIES(i), match_count = 0;
    if (category_count > 0) {
        const uint32_t *crcs = serial_category_crcs + first_category;
        row.bits[i] = FLOAT_MINUS_ONE;
        for (uint8_t category = 0; category < category_count; category++) {
            if (SERIAL_READ_CRC(&crcs[category]) != token) continue;
            row.bits[i] = convert_decimal(category, 0);
            match_count++;
        }
        return match_count == 1 || (match_count == 0 && IS_MISSING_CRC(token));
    }
    if (decimal_exponents[i] != TEXT_MARKER) {
        uint32_t magnitude = convert_decimal(token & ~FLOAT_SIGN, decimal_exponents[i]);
        row.bits[i] = (token & FLOAT_SIGN) | magnitude;
    } else if (IS_MISSING_CRC(token)) {
        row.bits[i] = FLOAT_NAN;
    } else if (IS_INFINITY_CRC(token)) {
        row.bits[i] = FLOAT_INFINITY;
    } else if (IS_MINUS_INFINITY_CRC(token)) {
        row.bits[i] = FLOAT_SIGN | FLOAT_INFINITY;
    } else {
        return false;
    }
    return true;
}

/* Write the start of an error message. position counts from 1. */
static void write_value_error(uint16_t position)
{
    WRITE_LITERAL("error: value ");
    write_decimal(position);
    WRITE_LITERAL(" is not ");
}

#ifdef SERIAL_PREDICT_FIXED
/* Write a float32 that is zero, normal or NaN, as printf's %.7g does. */
static void write_float(uint32_t bits)
{
    uint32_t magnitude = bits & ~FLOAT_SIGN;
    if (magnitude > FLOAT_INFINITY) {
        WRITE_LITERAL("nan");
        return;
    }
    if (bits & FLOAT_SIGN) write_byte('-');
    int exponent = 0;
    uint32_t digits = magnitude >> 23 ? round_to_seven_digits(magnitude, &exponent) : 0;
    bool scientific = exponent < -4 || exponent > 6;
    /* The power of ten of the first digit, and of the digit being written. */
    int first_power = scientific ? 0 : exponent, power = first_power > 0 ? first_power : 0;
    for (uint32_t divisor = 1000000; power >= 0 || digits > 0; power--) {
        if (power == -1) write_byte('.');
        if (power > first_power) {
            write_byte('0');
        } else {
            write_decimal(digits / divisor);
            digits %= divisor;
            divisor /= 10;
        }
    }
    if (!scientific) return;
    write_byte('e');
    write_byte(exponent < 0 ? '-' : '+');
    if (exponent > -10 && exponent < 10) write_byte('0');
    write_decimal((uint32_t)(exponent < 0 ? -exponent : exponent));
}
#endif

static void write_duration(void)
{
    write_decimal((output.ticks - 1) / port_ticks_per_microsecond() + 1);
    WRITE_LITERAL(" us");
}

static void write_prediction(void)
{
    if (OUTPUT_IS_PENDING) {
        WRITE_LITERAL("...");
        return;
    }
#ifdef SERIAL_PREDICT_FIXED
    write_float(output.value.bits);
    if (output.ticks == 0) return;
    WRITE_LITERAL(" (");
    write_duration();
#else
    write_class_name(output.result.label);
#if SERIAL_IS_ANOMALY_DETECTOR
    WRITE_LITERAL(" (score ");
    write_decimal((uint32_t)output.result.score);
#else
    uint8_t percent = (uint8_t)((output.result.confidence * 100u + 127) / 255);
    WRITE_LITERAL(" (confidence ");
    write_decimal(percent / 100u);
    write_byte('.');
    write_decimal(percent / 10u % 10);
    write_decimal(percent % 10u);
#endif
    if (output.ticks > 0) {
        WRITE_LITERAL(", ");
        write_duration();
    }
#endif
    write_byte(')');
}

/* Convert the typed values to float32 bits. Return false after writing an error. */
static bool convert_typed_row(void)
{
    if (typed_count != SERIAL_N_FEATURES || value.length > 0) end_value();
    if (typed_count != SERIAL_N_FEATURES) {
        WRITE_LITERAL("error: expected ");
        write_decimal(SERIAL_N_FEATURES);
        WRITE_LITERAL(" values with commas between, got ");
        write_decimal(typed_count);
        return false;
    }
    uint32_t first_category = 0;
    for (uint16_t i = 0; i < SERIAL_N_FEATURES; i++) {
        if (!convert_value(i, first_category)) {
            write_value_error((uint16_t)(i + 1));
            if (SERIAL_COUNT_CATEGORIES(i) > 0) WRITE_LITERAL("a known category");
            else WRITE_LITERAL("a number");
            return false;
        }
        first_category += SERIAL_COUNT_CATEGORIES(i);
    }
    return true;
}

/* Run the model on the row, or finish the recording. Return false after writing an error. */
__attribute__((always_inline)) static inline bool run_typed_line(bool is_end)
{
    cached_request = NO_REQUEST;
#ifdef SERIAL_FINISH
    if (is_end) finish_recording();
#endif
    uint16_t invalid_position = is_end ? 0 : run_model();
    if (invalid_position != 0) {
        write_value_error(invalid_position);
        WRITE_LITERAL("an integer from -32768 to 32767");
        return false;
    }
#ifdef SERIAL_PUSH
    /* Require a new handshake: the host did not count this line, which may be a fragment of a
     * corrupted frame. */
    handshake_done = false;
#endif
    return true;
}

#ifdef SERIAL_LEARN
/* If the line ends in a label, handle it and return true. */
static bool handle_labelled_line(void)
{
    if (label.length == 0) return false;
    if (typed_count == label.index) end_value();
    if (typed_count != label.index + 1u || value.length > 0) return false;
    typed_count = SERIAL_N_FEATURES;
#ifdef SERIAL_FINISH
    const bool is_end = true;
    if (!label.follows_end) {
        WRITE_LITERAL("error: a sample takes no label; finish the recording with: end, LABEL");
        return true;
    }
#else
    const bool is_end = false;
    if (!convert_typed_row()) return true;
#endif
    int class_index = find_label_class();
    if (class_index == INVALID_LABEL || !run_typed_line(is_end)) return true;
    if (!OUTPUT_IS_PENDING) learn_typed_line(class_index);
    else if (is_end) WRITE_LITERAL("error: the recording has no samples");
    else write_prediction();
    return true;
}
#endif

static void end_typed_row(void)
{
#ifdef SERIAL_LEARN
    if (handle_labelled_line()) return;
#endif
#ifdef SERIAL_FINISH
    if (IS_END_MARKER) {
        run_typed_line(true);
        write_prediction();
        return;
    }
#endif
    if (convert_typed_row() && run_typed_line(false)) write_prediction();
}
