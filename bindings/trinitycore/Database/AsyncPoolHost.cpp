#include "AsyncPoolHost.h"

#include "Config.h"
#include "Errors.h"
#include "Log.h"

#include <cstdlib>

#ifdef ASYNCPOOL_AZEROTHCORE
#define HOST_LOG(level, logger, message) LOG_##level(logger, "{}", message)
#else
#define HOST_LOG(level, logger, message) TC_LOG_##level(logger, "{}", message)
#endif

void AsyncPool::Host::WriteLog([[maybe_unused]] char const* logger, Level level,
                               [[maybe_unused]] std::string_view message) {
    switch (level) {
    case Level::Info:
        HOST_LOG(INFO, logger, message);
        break;
    case Level::Warning:
        HOST_LOG(WARN, logger, message);
        break;
    case Level::Error:
        HOST_LOG(ERROR, logger, message);
        break;
    }
}

std::string AsyncPool::Host::GetOptionalSetting(char const* key) {
#ifdef ASYNCPOOL_AZEROTHCORE
    return sConfigMgr->GetOption<std::string>(key, "", /*showLogs=*/false);
#else
    return sConfigMgr->GetStringDefault(key, "", /*quiet=*/true);
#endif
}

void AsyncPool::Host::Abort(std::string const& reason) {
#ifdef ASYNCPOOL_AZEROTHCORE
    ABORT("{}", reason);
#else
    ABORT_MSG("%s", reason.c_str());
#endif
    std::abort();
}
