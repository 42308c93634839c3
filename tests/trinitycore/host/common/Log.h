// An in-memory log that tests can search. Each line has the format "LEVEL logger message".
#pragma once

#include <string>
#include <string_view>

class Log {
public:
    static Log* instance();
    void Write(char const* level, char const* logger, std::string_view message);
};

std::string GetLogText();

// Like TrinityCore master's macros, this does not compile in a scope that hides the class `Log`.
#define LOG_MESSAGE_BODY(level, logger, message)                                                   \
    do {                                                                                           \
        Log* logInstance = Log::instance();                                                        \
        logInstance->Write(level, logger, message);                                                \
    } while (0)

#ifdef HOST_azerothcore
#define LOG_INFO(logger, format, message) LOG_MESSAGE_BODY("INFO", logger, message)
#define LOG_WARN(logger, format, message) LOG_MESSAGE_BODY("WARN", logger, message)
#define LOG_ERROR(logger, format, message) LOG_MESSAGE_BODY("ERROR", logger, message)
#else
#define TC_LOG_INFO(logger, format, message) LOG_MESSAGE_BODY("INFO", logger, message)
#define TC_LOG_WARN(logger, format, message) LOG_MESSAGE_BODY("WARN", logger, message)
#define TC_LOG_ERROR(logger, format, message) LOG_MESSAGE_BODY("ERROR", logger, message)
#endif
