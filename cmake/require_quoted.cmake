# Fails unless the file PAGE holds the whole of the file SOURCE.
file(READ ${PAGE} page)
file(READ ${SOURCE} source)
string(FIND "${page}" "${source}" position)
if(position EQUAL -1)
  message(FATAL_ERROR "${PAGE} does not quote ${SOURCE} as it is now")
endif()
