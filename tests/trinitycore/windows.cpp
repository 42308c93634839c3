// The drop-in on Windows, where the other tests cannot fork. Usage: windows CONNECTION_STRING
#include "DatabaseEnv.h"

#include <cstdio>
#include <thread>

int main(int, char** argv) {
    CharacterDatabase.SetConnectionInfo(argv[1], 1, 1);
    if (CharacterDatabase.Open() != 0)
        return 1;
    CharacterDatabase.Execute("CREATE TABLE saved (id BIGINT)");
    auto const transaction = CharacterDatabase.BeginTransaction();
    transaction->Append("INSERT INTO saved VALUES (5000000000)");
    CharacterDatabase.CommitTransaction(transaction);
    int64 id = 0;
    QueryCallback callback =
        CharacterDatabase.AsyncQuery("SELECT id FROM saved").WithCallback([&](QueryResult rows) {
            id = (*rows)[0].GetInt64();
        });
    while (!callback.InvokeIfReady())
        std::this_thread::yield();
    CharacterDatabase.Close();
    std::printf("drop-in: %s\n", id == 5000000000 ? "passed" : "wrong value");
    return id != 5000000000;
}
