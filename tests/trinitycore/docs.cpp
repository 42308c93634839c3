// Runs the sample in docs/trinitycore.md.
#include "support.h"

#include <asyncpool.h>

TEST(documentation_sample_runs) {
    RunAdminQuery(
        "CREATE TABLE ticket (id INT AUTO_INCREMENT PRIMARY KEY, guid INT) AUTO_INCREMENT = 500");
    RunAdminQuery("CREATE TABLE characters SELECT 7 AS guid, 0 AS money");
    OpenPool();
    uint64 const guid = 7;

#include "sample.inc"

    CHECK(ticketId == 500 && statistics.jobs_completed >= 1);
    CharacterDatabase.Close();
    CHECK(RunAdminQuery("SELECT money FROM characters") == "100");
}
