#include "support.h"

#include "Errors.h"

#include <asyncpool.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

std::vector<std::pair<std::string, void (*)()>>& GetTests() {
    static std::vector<std::pair<std::string, void (*)()>> tests;
    return tests;
}

/// Returns the child's exit code, or -1 if a signal terminated it.
int RunInChild(std::function<void()> const& body) {
    std::fflush(nullptr);
    pid_t const child = fork();
    if (child == 0) {
        alarm(120);
        body();
        std::exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

} // namespace

bool RegisterTest(char const* name, void (*test)()) {
    GetTests().emplace_back(name, test);
    return true;
}

void FailTest(char const* condition, char const* file, int line) {
    std::fprintf(stderr, "%s:%d: check failed: %s\nLog:\n%s", file, line, condition,
                 GetLogText().c_str());
    std::_Exit(1);
}

std::string GetTestSetting(std::string const& name) {
    char const* const value = std::getenv(("ASYNCPOOL_TEST_" + name).c_str());
    CHECK(value);
    return value;
}

std::string MakeConnectionString(std::string const& database) {
    return GetTestSetting("HOST") + ";" + GetTestSetting("PORT") + ";" + GetTestSetting("USER") +
           ";" + GetTestSetting("PASSWORD") + ";" + database;
}

void RunServerCommand(std::string const& action) {
    std::string const command = "'" SERVER_SCRIPT "' " + action + " \"$ASYNCPOOL_TEST_DIR\"";
    CHECK(std::system(command.c_str()) == 0);
}

std::string RunAdminQuery(std::string const& sql) {
    apool::Pool pool(GetTestSetting("URL") + "?marker=off");
    apool::Result result = pool.query(sql);
    return result.empty() ? "" : result.first<std::optional<std::string>>()->value_or("NULL");
}

void OpenPool(std::vector<std::string> statements, uint8 workers) {
    CharacterDatabaseConnection::Sql = std::move(statements);
    CharacterDatabase.SetConnectionInfo(MakeConnectionString(), workers, 1);
    CHECK(CharacterDatabase.Open() == 0);
    CHECK(CharacterDatabase.PrepareStatements());
}

void WaitUntil(std::function<bool()> const& condition) {
    auto const deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (!condition()) {
        CHECK(std::chrono::steady_clock::now() < deadline);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

bool Contains(std::string const& text, std::string const& substring) {
    return text.find(substring) != std::string::npos;
}

std::string CaptureAbortReason(std::function<void()> const& gameCode) {
    int pipeDescriptors[2];
    CHECK(pipe(pipeDescriptors) == 0);
    int const exitCode = RunInChild([&] {
        AbortReasonDescriptor = pipeDescriptors[1];
        gameCode();
    });
    CHECK(exitCode == AbortExitCode);
    char reason[1024];
    ssize_t const length = read(pipeDescriptors[0], reason, sizeof(reason));
    CHECK(length > 0);
    close(pipeDescriptors[0]);
    close(pipeDescriptors[1]);
    return {reason, static_cast<std::size_t>(length)};
}

/// Runs the tests whose names contain the argument, or all.
int main(int argc, char** argv) {
    int passedCount = 0, failedCount = 0;
    for (auto const& [name, test] : GetTests()) {
        if (argc > 1 && !Contains(name, argv[1]))
            continue;
        int const exitCode = RunInChild([run = test] {
            {
                apool::Pool pool(MakeConnectionString(""));
                pool.execute("DROP DATABASE IF EXISTS " + GetTestSetting("DATABASE"));
                pool.execute("CREATE DATABASE " + GetTestSetting("DATABASE") +
                             " CHARACTER SET utf8mb4");
            }
            run();
        });
        if (exitCode != 0)
            std::printf("FAILED %s\n", name.c_str());
        ++(exitCode == 0 ? passedCount : failedCount);
    }
    std::printf("%d passed, %d failed\n", passedCount, failedCount);
    return failedCount == 0 && passedCount > 0 ? 0 : 1;
}
