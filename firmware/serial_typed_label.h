/* The part of serial_typed.h that handles the label after a typed row, for a learnable model. */

#define NEW_CLASS (-1)
#define INVALID_LABEL (-2)

static struct {
    /* The index of the label among the line's values: after a row, or after "end". */
    uint16_t index;
    /* The text as typed, and the CRC of its lower case. */
    char name[SERIAL_NAME_SIZE];
    uint32_t crc;
    uint8_t length;
    bool follows_end, is_invalid_name;
} label;

static void clear_label_text(void)
{
    label.index = SERIAL_N_FEATURES;
    label.length = 0;
    label.follows_end = label.is_invalid_name = false;
}

static void append_label_byte(uint8_t byte)
{
    /* Every frame contains a *, so a corrupted one never names a new class. */
    label.is_invalid_name |= byte < ' ' || byte == 127 || byte == '*';
    if (label.length == sizeof label.name - 1) label.is_invalid_name = true;
    else label.name[label.length++] = (char)byte;
    label.name[label.length] = 0;
}

/* Return the CRC of a class's name in lower case, which is 0 for a free spare class. */
static uint32_t compute_class_crc(int index)
{
    if (index < SERIAL_N_TRAINED_CLASSES) return SERIAL_READ_CRC(&serial_label_crcs[index]);
    crc = CRC_INITIAL;
    for (const char *text = SERIAL_GET_SPARE_NAME(&learned, index); *text; text++) {
        update_crc((uint8_t)(*text >= 'A' && *text <= 'Z' ? *text + ('a' - 'A') : *text));
    }
    return ~crc;
}

/* Return the label's class index, or NEW_CLASS. Otherwise write an error and return INVALID_LABEL. */
static int find_label_class(void)
{
    int found = NEW_CLASS;
    bool has_free_class = false;
    ensure_state_loaded();
    for (int index = 0; index < SERIAL_N_CLASSES; index++) {
        uint32_t class_crc = compute_class_crc(index);
        has_free_class |= class_crc == 0;
        if (class_crc == label.crc) found = found == NEW_CLASS ? index : INVALID_LABEL;
    }
    if (SERIAL_IS_ANOMALY_DETECTOR && found != 0) {
        WRITE_LITERAL("error: an anomaly detector learns only the label normal");
    } else if (found >= 0) {
        return found;
    } else if (found == INVALID_LABEL) {
        WRITE_LITERAL("error: the label matches several classes");
    } else if (!has_free_class) {
        WRITE_LITERAL("error: the label is new, and no spare class is free");
    } else if (label.is_invalid_name || IS_MISSING_CRC(label.crc)) {
        WRITE_LITERAL("error: a new label needs at most ");
        write_decimal(sizeof label.name - 1);
        WRITE_LITERAL(" bytes, without * or control characters, and is not ? or NA");
    } else {
        return NEW_CLASS;
    }
    return INVALID_LABEL;
}

/* Learn MODEL_ARGUMENT as class_index, which is from find_label_class(), and write the reply. */
static void learn_typed_line(int class_index)
{
    bool is_new = class_index == NEW_CLASS;
    if (is_new) class_index = SERIAL_ADD_CLASS(&learned, label.name);
    learn_and_save(class_index);
    WRITE_LITERAL("learned ");
    write_class_name((uint16_t)class_index);
    WRITE_LITERAL(" (");
    if (is_new) WRITE_LITERAL("new class, ");
    WRITE_LITERAL("example ");
    write_decimal(SERIAL_COUNT_EXAMPLES(&learned));
    if (persistence == STATE_SAVED) WRITE_LITERAL(", saved)");
    if (persistence == STATE_IN_RAM_ONLY) WRITE_LITERAL(", in RAM only)");
    if (persistence == STATE_SAVE_FAILED) WRITE_LITERAL(", saving failed)");
}
