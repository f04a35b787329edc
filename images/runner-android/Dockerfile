ARG PARENT
FROM ${PARENT}
COPY conda.lock /opt/locks/
# The SDK and NDK come under a licence that only the operator can accept, so they are named but not installed.
ENV JAVA_HOME=/opt/java/lib/jvm \
    PATH=/opt/java/lib/jvm/bin:$PATH:/opt/java/bin \
    ANDROID_HOME=/cache/android-sdk \
    ANDROID_NDK_HOME=/cache/android-sdk/ndk/27.2.12479018 \
    GRADLE_USER_HOME=/cache/gradle
RUN nxlab-conda /opt/locks/conda.lock /opt/java && GRADLE_USER_HOME=/tmp/gradle gradle --version && rm -r /tmp/gradle
