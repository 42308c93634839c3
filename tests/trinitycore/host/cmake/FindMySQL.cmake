message(FATAL_ERROR "the stock build requires a MySQL client library")
