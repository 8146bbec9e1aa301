/* The part of serial_loop.c that holds a learnable model's state, and saves it. */

enum { STATE_SAVED, STATE_IN_RAM_ONLY, STATE_SAVE_FAILED };

static serial_learning_state learned;
static serial_storage storage;
static uint8_t persistence;
/* False after a reset, and while @w frames have written only a part of the state. */
static bool is_state_complete;
/* Whether MODEL_ARGUMENT is still the input of the last frame that ran the model. */
static bool is_input_current;

/* Call this before any use of the state. It discards an incomplete one. */
static void ensure_state_loaded(void)
{
    if (is_state_complete) return;
    if (storage.end == 0) serial_open_storage(&storage);
    SERIAL_LOAD_LEARNED(&learned, &storage);
    persistence = storage.end < SERIAL_STORAGE_SIZE ? STATE_IN_RAM_ONLY : STATE_SAVED;
    is_state_complete = true;
}

static void save_changes(void)
{
    if (persistence == STATE_IN_RAM_ONLY) return;
    persistence = SERIAL_SAVE_LEARNED(&learned, &storage) ? STATE_SAVED : STATE_SAVE_FAILED;
}

/* Learn MODEL_ARGUMENT and save the state. Return the duration of learning in ticks, or 0 if the
 * model refuses the label. */
static uint32_t learn_and_save(int label)
{
    port_start_timer();
    int status = SERIAL_LEARN(&learned, MODEL_ARGUMENT, label);
    uint32_t ticks = port_stop_timer();
    if (status < 0) return 0;
    is_input_current = false;
    save_changes();
    return ticks;
}
