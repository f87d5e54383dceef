/*
 * How the two ends of a message settle whether it goes from GPU to GPU. They exchange notes: empty
 * messages under its own operation, whose signature says the rest.
 *
 *   1. The sender sends an offer in place of the data, so it is matched as the data would be.
 *   2. The receiver accepts or declines. A receive into host memory always declines.
 *   3. The sender gives its verdict, for which it need not have waited: on the device, or else by
 *      the host, in which case the data follows in the verdict's slot.
 */
#pragma once

#include "core/signature.h"
#include "matching/matching.h"

#define NOTE_NUMBERS (1u << (SIGNATURE_SIZE_SHIFT - SIGNATURE_ROOT_SHIFT))
#define NOTE_MAX_BYTES (UINT64_MAX >> SIGNATURE_SIZE_SHIFT)

typedef struct {
    enum { NOTE_DECLINE, NOTE_ACCEPT, NOTE_OFFER, NOTE_ON_DEVICE, NOTE_BY_HOST } type;
    bool attentive;  /* its sender will react to the next note without a call from its program */
    uint32_t number; /* of an offer; for NOTE_ON_DEVICE, of the pair's transfer */
    uint64_t bytes;  /* in an offer */
} note_t;

static inline uint64_t note_pack(note_t note)
{
    return TUTTI_COLL_RECV | (uint64_t)note.attentive << SIGNATURE_DATATYPE_SHIFT |
           (uint64_t)note.type << SIGNATURE_OP_SHIFT |
           (uint64_t)note.number << SIGNATURE_ROOT_SHIFT | note.bytes << SIGNATURE_SIZE_SHIFT;
}

static inline note_t note_unpack(uint64_t signature)
{
    return (note_t){
        signature >> SIGNATURE_OP_SHIFT & 0xf, signature >> SIGNATURE_DATATYPE_SHIFT & 1,
        (signature >> SIGNATURE_ROOT_SHIFT) % NOTE_NUMBERS, signature >> SIGNATURE_SIZE_SHIFT};
}

static inline uint32_t note_answer_slot(uint32_t number)
{
    return NOTE_NUMBERS + number;
}

static inline uint32_t note_verdict_slot(uint32_t number)
{
    return 2 * NOTE_NUMBERS + number;
}

/* Its receive is posted before the offer goes, so one that finds none has come too late. */
static inline bool note_is_answer(const tutti_envelope_t *envelope)
{
    return matching_is_note(envelope) && envelope->slot / NOTE_NUMBERS == 1;
}
