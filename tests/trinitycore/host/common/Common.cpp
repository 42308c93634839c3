#include "Config.h"
#include "Errors.h"
#include "Log.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <unistd.h>

namespace {

ConfigMgr config;
std::mutex logMutex;
std::string logText;

} // namespace

ConfigMgr* const sConfigMgr = &config;

Log* Log::instance() {
    static Log log;
    return &log;
}

void Log::Write(char const* level, char const* logger, std::string_view message) {
    std::lock_guard const lock(logMutex);
    logText += std::string(level) + " " + logger + " " + std::string(message) + "\n";
}

std::string GetLogText() {
    std::lock_guard const lock(logMutex);
    return logText;
}

void AbortProcess(std::string const& reason) {
    std::string const line = reason + "\n";
    [[maybe_unused]] auto const written =
        write(AbortReasonDescriptor, line.data(), static_cast<unsigned>(line.size()));
    std::_Exit(AbortExitCode);
}
