/* Addresses and packets that are cut short, damaged or untrue are refused. */
#include "net/format.h"
#include "harness/harness.h"
#include "plugin/component.h"

static const net_address_t good = {.keepalive = {.count = 1, .list = {{.number = 4000}}},
                                   .packet_bytes = 65536,
                                   .wire_bytes = 5,
                                   .wire = "hello"};

static bool survives(net_address_t address)
{
    unsigned char packed[512];
    net_address_pack(&address, packed);
    return net_address_parse(packed, net_address_size(&address), &address);
}

TEST(format, address_with_any_change_is_refused)
{
    unsigned char packed[512] = {0};
    size_t bytes = net_address_size(&good);
    net_address_t parsed;
    net_address_pack(&good, packed);
    for (size_t length = 0; length <= sizeof packed; length++) {
        CHECK_EQ(net_address_parse(packed, length, &parsed), length == bytes);
    }
    CHECK_EQ(parsed.keepalive.list[0].number, 4000);
    CHECK(parsed.wire_bytes == 5 && memcmp(parsed.wire, "hello", 5) == 0);
    for (size_t bit = 0; bit < 8 * bytes; bit++) {
        packed[bit / 8] ^= 1 << bit % 8;
        CHECK(!net_address_parse(packed, bytes, &parsed));
        packed[bit / 8] ^= 1 << bit % 8;
    }
}

TEST(format, address_out_of_range_is_refused)
{
    net_address_t bad[] = {good, good, good, good, good};
    bad[0].keepalive.count = PORTS_MAX + 1;
    bad[1].keepalive.list[0].address.prefix = 129;
    bad[2].packet_bytes = PACKET_LEAST_BYTES - 1;
    bad[3].packet_bytes = PACKET_MOST_BYTES + 1;
    bad[4].wire_bytes = 0;
    CHECK(survives(good));
    for (size_t i = 0; i < TEST_LENGTH(bad); i++) {
        CHECKF(!survives(bad[i]), "address %zu was accepted", i);
    }
}

TEST(format, offer_of_another_length_is_refused)
{
    static char packed[2 * OFFER_KEY_MOST_BYTES], long_key[OFFER_KEY_MOST_BYTES + 1];
    offer_t offer = {7, 4096, 1, .key_bytes = 3, .address_bytes = 5, "key", "hello"}, parsed;
    offer_pack(&offer, packed);
    for (size_t length = 0; length <= sizeof packed; length++) {
        CHECK_EQ(offer_parse(packed, length, &parsed), length == offer_size(&offer));
    }
    CHECK(offer_parse(packed, offer_size(&offer), &parsed) && parsed.source == 4096);
    CHECK(memcmp(parsed.key, "key", 3) == 0 && memcmp(parsed.address, "hello", 5) == 0);
    offer.key = long_key;
    offer.key_bytes = sizeof long_key;
    offer_pack(&offer, packed);
    CHECK(!offer_parse(packed, offer_size(&offer), &parsed));
}

TEST(format, packet_lengths)
{
    static const struct {
        unsigned kind;
        uint64_t value;
        size_t payload;
        bool valid;
    } cases[] = {
        {PACKET_EAGER, 8, 8, true},
        {PACKET_EAGER, 8, 9, false},
        {PACKET_EAGER, 8, 7, false},
        {PACKET_RTS, 8, 8, true},
        {PACKET_RTS, 8, 9, false},
        {PACKET_RTS_DIRECT, 8, 9, false},
        {PACKET_DATA, 8, 9, true},
        {PACKET_DATA, UINT64_MAX, 1, false},
        {PACKET_CTS, 0, 1, false},
        {PACKET_BYE, 0, 0, true},
        {PACKET_KINDS, 0, 0, false},
        {PACKET_NOTICE, 0, TUTTI_NOTICE_MAX_BYTES, true},
        {PACKET_NOTICE, 0, TUTTI_NOTICE_MAX_BYTES + 1, false},
    };
    packet_header_t buffer[32] = {0};
    packet_t packet;
    CHECK(!packet_parse(buffer, sizeof *buffer - 1, &packet));
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        test_note("case %zu", i);
        buffer[0] = (packet_header_t){.kind = cases[i].kind, .value = cases[i].value};
        CHECK_EQ(packet_parse(buffer, sizeof *buffer + cases[i].payload, &packet), cases[i].valid);
    }
}
