/* The part of serial_frames.h that handles the frames of a learnable model. */

#define READ_SIZE 32
#define WRITE_SIZE 16

/* Overwrites crc. */
static uint32_t compute_state_crc(void)
{
    crc = CRC_INITIAL;
    for (size_t i = 0; i < sizeof learned.bytes; i++) update_crc(learned.bytes[i]);
    return ~crc;
}

static void write_status(uint32_t ticks)
{
    uint32_t state_crc = compute_state_crc();
    start_reply('L');
    write_field(SERIAL_COUNT_EXAMPLES(&learned));
    write_field(state_crc);
    write_field(persistence);
    write_field((uint32_t)storage.end);
    write_field(ticks);
}

static void write_state_bytes(size_t offset)
{
    uint32_t word = 0;
    start_reply('G');
    for (uint8_t count = 1; count <= READ_SIZE; count++, offset++) {
        word = word << 8 | (offset < sizeof learned.bytes ? learned.bytes[offset] : 0u);
        if (count % 4 == 0) write_field(word);
    }
}

/* Copy words into the state, and save it if its CRC is then expected_crc. */
static void patch_state_bytes(uint32_t expected_crc, size_t offset, const uint32_t *words)
{
    for (uint8_t i = 0; i < WRITE_SIZE && offset < sizeof learned.bytes; i++) {
        learned.bytes[offset++] = (uint8_t)(words[i / 4] >> 8 * (3 - i % 4));
    }
    is_state_complete = compute_state_crc() == expected_crc;
    if (is_state_complete) save_changes();
}

/* As handle_request(), for a frame that IS_LEARNING_FRAME. Each has the same effect if repeated. */
static bool handle_learning_request(void)
{
    const uint32_t *arguments = frame.arguments;
    uint8_t kind = frame.kind;
    uint8_t expected_count = kind == 'q' ? 0 : kind == 'g' ? 1 : kind == 'l' ? 2 : MAX_ARGUMENTS;
    if (frame.field < FIELD_FIRST_INDEX || frame.next_index != expected_count) return false;
    if ((kind == 'g' || kind == 'w') && arguments[kind == 'w'] >= sizeof learned.bytes) return false;
    if (kind == 'l' && arguments[1] >= SERIAL_N_CLASSES) return false;
    if (!handshake_done) {
        start_reply('R');
        return true;
    }
    uint32_t ticks = 0;
    cached_request = NO_REQUEST;
    if (kind == 'w') patch_state_bytes(arguments[0], (size_t)arguments[1], arguments + 2);
    else ensure_state_loaded();
    if (kind == 'l' && is_input_current && arguments[0] == SERIAL_COUNT_EXAMPLES(&learned)) {
        ticks = learn_and_save((int)arguments[1]);
    }
    if (kind == 'g') write_state_bytes((size_t)arguments[0]);
    else write_status(ticks);
    return true;
}
